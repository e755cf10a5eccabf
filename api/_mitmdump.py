"""The file that `wiretape addon` names, at a path that users have saved. It gives the script its settings."""

from wiretape._config.settings import default_database, load_settings
from wiretape.addon.script import Wiretape

addons = [Wiretape(default_database(), lambda: load_settings().capture)]
