"""The report in a real browser."""

import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from logitgate.certification.certify import certify
from logitgate.certification.compare import compare
from logitgate.evidence.runs import Run, RunHeader, Scored, ScorerIdentity
from logitgate.manifest import load_decision
from logitgate.reports.html import render
from logitgate.reports.report import of_certification, of_comparison, of_run
from logitgate.scoring.score import Connection
from tests.support.scripted import ScriptedScorer, served, write_decision
from tests.support.word_counter import WordCounter, labelled, write_learned

MARKUP = '</p></title><script>document.title="x"</script><img src=x><b>{{ 7 * 7 }}</b>"\'&amp;'


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("needs chromium or google-chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Every page must fit a phone and a desk, and neither fetch nor log anything."""
    page, events = browser.new_page(offline=True), []
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: events.append(request.url))

    def show(html):
        (path := tmp_path / "page.html").write_text(html, encoding="utf-8")
        events.clear()
        page.goto(path.as_uri())
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert events == [path.as_uri()]
        return page

    yield show
    page.close()


def certified(folder, skill):
    return certify(
        Connection(ScriptedScorer(skill)), folder, "route", load_decision(folder, "route")
    )


def top_left(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"], box["x"]


def test_a_certificates_report_shows_what_was_measured(show, folder):
    certification = certified(folder, 2.2)
    page, certificate = show(render(of_certification(certification))), certification.certificate
    assert page.inner_text("#verdict") == f"Pass. {certification.sentence}"
    order = ["#verdict", "#reliability", "#risk", "#confusion", "#mistakes"]
    assert order == sorted(order, key=lambda selector: top_left(page, selector))
    counts = page.locator("#confusion tbody td:not(:last-child)").all_inner_texts()
    assert sum(map(int, counts)) == len(certificate.shown)
    assert sum(map(int, counts[::5])) == sum(case.right for case in certificate.shown)
    dot, frame = page.locator("#risk circle"), page.locator("#risk .guide").bounding_box()
    box = dot.bounding_box()
    across = (box["x"] + box["width"] / 2 - frame["x"]) / frame["width"]
    assert across == pytest.approx(certificate.coverage, abs=0.01)
    assert box["y"] > frame["y"]  # Below max_error.
    listed = set(page.locator("#mistakes .state").all_inner_texts())
    assert listed and listed <= {case.text for case in certificate.fit_cases if not case.right}
    page.set_viewport_size({"width": 1280, "height": 800})
    assert top_left(page, "#reliability")[0] == top_left(page, "#risk")[0]


def test_a_comparisons_report_shows_both_runs_and_what_changed(show, folder):
    old, new = certified(folder, 3).run, certified(folder, 2).run
    page = show(render(of_comparison(comparison := compare(old, new), old, new)))
    assert page.inner_text("#verdict").startswith("Fail.")
    assert page.locator("#risk .series").count() == 2
    assert page.locator("#changed em.fail").count() == comparison.lost
    assert "automates" in page.inner_text("#figures")


def test_users_text_stays_text_however_long(show):
    ids = (MARKUP, "w" * 256, *"abcdefghijklmn")
    case = Scored(hash="1", label=ids[1], option_ids=ids, logits=(1.0,) + (0.0,) * 15, id=MARKUP)
    cases = [
        replace(case, text=MARKUP),
        replace(case, hash="2", text="שלום " + "x" * 2000),
        replace(case, hash="3", logits=(), error=MARKUP),
    ]
    page = show(
        render(of_run(Run(RunHeader(title=MARKUP, origin=ScorerIdentity(model=MARKUP)), cases)))
    )
    assert page.locator("script, img").count() == 0
    assert page.locator("#mistakes .state").first.inner_text() == page.inner_text("h1") == MARKUP
    assert page.title() == f"{MARKUP} · logitgate"


@pytest.mark.parametrize("logits", [(), (1.0, 0.0)])
def test_a_run_of_one_case_has_a_report(show, logits):
    case = Scored(hash="1", label="a", option_ids=("a", "b"), logits=logits, error="too_slow")
    page = show(render(of_run(Run(RunHeader(title="t", origin=ScorerIdentity()), [case]))))
    assert page.inner_text("#verdict").startswith(f"{len(logits) // 2} of 1 ")
    assert page.locator("#failures li").count() == (not logits)


def test_text_can_be_left_out(run, folder, tmp_path):
    write_decision(folder, 60)
    with served(ScriptedScorer(2.2)) as url:
        run("certify", "route", "--url", url, "--report", "full.html")
        run("certify", "route", "--url", url, "--report", "bare.html", "--no-text")
    full, bare = ((tmp_path / name).read_text() for name in ("full.html", "bare.html"))
    assert "ticket" in full and "ticket" not in bare and "labelled" in bare


@pytest.mark.rehearsal
def test_a_learned_decisions_report_stays_readable_with_150_options(
    show, manifests, tmp_path, monkeypatch
):
    labels = [MARKUP[:30], *(f"a_rather_long_name_for_intent_number_{n}_" for n in range(149))]
    write_learned(manifests, labelled(900, labels), labels)
    page = show(render(of_certification(WordCounter(manifests).certify(with_diagnostics=True))))
    page.set_viewport_size({"width": 1280, "height": 800})
    assert page.locator("#options td:first-child").count() == 150
    assert page.locator("#options").bounding_box()["height"] < 800
    assert page.locator("#confused tr").count() == 15 and page.locator("#curve td").count() == 12
    assert "words alone" in page.inner_text("#candidates") and page.title() == "intent · logitgate"
