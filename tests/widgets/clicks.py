"""Reading and clicking an explorer as the browser does, but without one."""

import json
import re
import time
from html import unescape
from html.parser import HTMLParser

import foldviz as fv
from tests.formats.darknet.nets import Net
from tests.networks import Model

DEADLINE = 120  # seconds


class Controls(HTMLParser):
    """Each element that asks for an action, with its text."""

    def __init__(self, html):
        super().__init__()
        self.found, self.tags, self.path = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.append((tag, attributes))
        if "data-action" in attributes:
            self.found.append([attributes["data-action"], json.loads(attributes["data-arguments"]), ""])

    def handle_data(self, data):
        if self.found:
            self.found[-1][2] += data


def settle(explorer):
    deadline = time.monotonic() + DEADLINE
    explorer.wait(DEADLINE)
    assert time.monotonic() < deadline, "the explorer's background work did not finish"


def html_of(explorer):
    settle(explorer)
    return "".join([explorer._frame["head"], explorer._status, explorer._frame["notice"], explorer._frame["panel"]])


def text_of(explorer):
    text = " ".join(unescape(re.sub("<[^>]+>", " ", html_of(explorer))).split())
    assert "failed inside foldviz" not in text
    assert all("url" in picture for picture in explorer._pictures.values())
    return text


def click(explorer, label):
    name, arguments, _ = next(each for each in Controls(html_of(explorer)).found if each[2].startswith(label))
    explorer.act(name, **arguments)


def second_reader():
    m = Model()
    y = m.conv(m.input(1, 3, 5, 5), 3, 4)
    return fv.load(m.proto(m.op("Mul", m.bn(y, 4), m.op("Cos", y))))


def darknet_with_refusals(folder):
    """Its first BatchNorm folds only for ONNX, since a route cannot read the input. Padding blocks the last one."""
    net = Net()
    net.batchnorm()
    net.conv(size=1)
    net.route(0)
    net.conv(size=1)
    net.route(1, 3)
    net.conv(bn=False)
    net.batchnorm()
    net.conv()
    return fv.load(*net.write(folder))
