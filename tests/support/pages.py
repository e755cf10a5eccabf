"""Reads the dashboard's pages, and runs its server."""

import json
import re
import subprocess
from contextlib import contextmanager
from html import unescape

from tests.support.command import dashboard_command_line


def text_of(html):
    return " ".join(unescape(re.sub(r"<script.*?</script>|<[^>]*>", " ", html, flags=re.DOTALL)).split())


class Page:
    def __init__(self, response):
        self.response = response
        self.html = response.text
        self.text = text_of(self.html)

    def tile(self, name):
        """The text of a headline figure, after its name."""
        found = re.search(f'data-figure="{name}">(.*?)</div>', self.html, re.DOTALL)
        return text_of(found[1]).removeprefix(f"{name} ")

    def rows(self, section):
        found = re.search(f'id="{section}".*?</thead>(.*?)</table>', self.html, re.DOTALL)
        return [text_of(row) for row in re.findall(r"<tr.*?</tr>", found[1], re.DOTALL)]

    def links_in_results(self):
        return self.links(self.html.partition('id="results"')[2])

    def links(self, html=None):
        """The address and text of each."""
        pairs = re.findall(r'<a [^>]*?href="([^"]*)"[^>]*>(.*?)</a>', html or self.html, re.DOTALL)
        return [(unescape(address), text_of(text)) for address, text in pairs]

    def link(self, text):
        return next(address for address, label in self.links() if label == text)

    def call_ids(self):
        return [int(text[1:]) for _, text in self.links() if re.fullmatch(r"#\d+", text)]

    def charts(self):
        return [json.loads(each) for each in re.findall(r'type="application/json">(.*?)</script>', self.html)]


@contextmanager
def dashboard(database, *arguments):
    """`wiretape dashboard` on a free port: its process, and the address that it printed."""
    command = dashboard_command_line("dashboard", "--db", database, "--port", 0, *arguments)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield process, url
        finally:
            process.terminate()
