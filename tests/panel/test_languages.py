import ast
import re

import pytest
from playwright.sync_api import expect

from meshgate.web.panel import wording
from tests.panel import catalogue
from tests.panel.common import MARKUP, Tab
from tests.support.hubs import ROOT

VALUES = re.compile(r"%\(\w+\)s|\{\w+\}")


def forms(text):
    return [text] if isinstance(text, str) else list(text)


@pytest.mark.parametrize("path", catalogue.CATALOGUES, ids=lambda path: path.stem)
def test_a_catalogue_has_every_message_with_its_values(path):
    messages = [one for one in catalogue.read(path) if one.id]
    wanted = {one.id for one in catalogue.extracted() if one.id}
    assert {one.id for one in messages} == wanted, "Run: python -m tests.panel.catalogue"
    for one in messages:
        for text in forms(one.string):
            assert text and set(VALUES.findall(text)) == set(VALUES.findall(forms(one.id)[0])), one.id
            assert not set(VALUES.sub("", text)) & set('<>&"%'), one.id  # it is put into HTML as it is


def test_the_hub_still_says_each_sentence_that_the_panel_translates():
    """By the longest run of words in each, since the hub puts its sentences together from pieces."""
    sources = [*(ROOT / "a2a/meshgate").rglob("*.py"), *(ROOT / "storage").rglob("*.py")]
    trees = (ast.parse(path.read_text()) for path in sources if path.name != "wording.py")
    said = "\n".join(
        node.value.lower()
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    filled_in = r"%\(\w+\)s|^(Created|Updated|Enabled|Disabled|Cleared the token of|Canceled) "
    filled_in += "|1 task| tasks|(?:project|member) name"
    sentences = (*wording.SENTENCES, *wording.STATUSES)
    longest = {one: max(re.sub(filled_in, "\0", one).split("\0"), key=len) for one in sentences}
    assert [one for one, run in longest.items() if run.strip(" .:").lower() not in said] == []


@pytest.mark.parametrize(
    ("accepted", "cookie", "language"),
    [
        ("", "", "en"),
        ("zh-CN,zh;q=0.9,en;q=0.8", "", "zh-Hans"),
        ("de, ZH-sg;q=0.5, en;q=0.4", "", "zh-Hans"),
        ("en-GB,zh;q=0.5", "", "en"),
        ("fr, zh;q=0", "", "en"),
        ("zh-CN", "en", "en"),
        ("zh-CN", "../x", "zh-Hans"),
    ],
)
def test_the_switch_chooses_and_else_the_browser(hub, accepted, cookie, language):
    headers = {"Accept-Language": accepted, "Cookie": f"meshgate_language={cookie}"}
    assert f'<html lang="{language}">' in hub.http.get(f"{hub.url}/panel/signin", headers=headers).text


def test_one_browser_s_language_does_not_stay_for_the_next(hub):
    for accepted, word in (("en", "Failed"), ("zh", "失败"), ("en", "Failed")):
        page = hub.http.get(f"{hub.url}/panel/activity", headers=hub.admin | {"Accept-Language": accepted})
        assert f'<span class="key failed">{word}</span>' in page.text


def test_a_chinese_browser_gets_pages_questions_answers_and_refusals_in_chinese(browser, hub):
    with browser.new_context(locale="zh-CN") as context:
        tab = Tab(context.new_page())
        tab.goto(hub.panel_link())
        tab.press("入站", "#top")
        tab.press("新建入站")
        tab.submit("#inbound", name=MARKUP, endpointPath="/panel/x")
        tab.refused("#inbound", "endpointPath", "端点路径：/panel/x 会与 /panel 冲突。")
        tab.press("English", "#foot")
        tab.shows("h1", "New inbound")
        expect(tab.field("#inbound", "name")).to_have_value(MARKUP)
        tab.press("简体中文", "#foot")
        tab.shows("h1", "新建入站")
        tab.submit("#inbound", endpointPath="")
        tab.shows("#toast", "已创建入站")
        tab.press("移除", tab.card(MARKUP))
        tab.shows("#question", f"的入站 {MARKUP}？")
        assert tab.errors == []
