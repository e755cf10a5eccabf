"""`wiretape addon`."""

from importlib.resources import files

import click

from wiretape.core.installation import require_full


@click.command("addon")
def command() -> None:
    """Print the path of the addon script, for your own mitmdump.

    The script takes the options wiretape_db and wiretape_session. That mitmdump has to be installed in the
    same Python environment as wiretape.

    \b
    Example:
      mitmdump -s "$(wiretape addon)" --set wiretape_db=calls.db --set wiretape_session=checkout
    """
    require_full("the addon", "mitmproxy")
    print(files("wiretape") / "_mitmdump.py")
