"""Writes what a run logs, and reads the page that `t5mpi report` makes of it."""

import json
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

MARKUP = "<script>document.write('x')</script><img src=x onerror=alert(1)> &amp; \"é\" <extra_id_0>"


class Parser(HTMLParser):
    """Builds an element tree, and fails unless the tags balance."""

    def __init__(self):
        super().__init__()
        self.builder = TreeBuilder()
        self.builder.start("document", {})

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        if tag in ("meta", "br"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag

    def handle_data(self, data):
        self.builder.data(data)


def parse(html):
    parser = Parser()
    parser.feed(html)
    root = parser.builder.end("document")
    assert root.tag == "document"
    return root


def text_of(element):
    return "".join(element.itertext()).strip()


def table(page, first_heading):
    found = next(
        each for each in page.iter("table") if text_of(each.find(".//th")) == first_heading
    )
    return [[text_of(cell) for cell in row] for row in found.iter("tr")]


def charts(page):
    return {text_of(figure.find("figcaption/b")): figure for figure in page.iter("figure")}


def train(step, **fields):
    sizes = {"rows": 8, "source_tokens": 900, "target_tokens": 100, "seconds": 0.5}
    values = {"loss": 2.0, "grad_norm": 1.0, "learning_rate": 1e-4, "time": 1.7e9 + step}
    return {"event": "train", "step": step, **sizes, **values, **fields}


def write_lines(path, objects):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in objects))
