"""The pages in headless Chromium. Any complaint in its console fails a test."""

import re
import threading
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.responses import HTMLResponse
from starlette.routing import Mount

from rubricgate import Anchored, Criterion, Review, Rubric, checks
from rubricgate.testing import ScriptedJudge
from rubricgate.web import create_app
from tests.web import sample
from tests.web.helpers import TOKEN, audit, escalate, on_both_databases, record
from tests.web.servers import python, serve_command, serving

MARKUP = '</textarea></script>"><img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}&lt;'
LABEL = '<a href="/x">%{y}&lt;</a>'
WAITING_CALL = """
import sys
from rubricgate import Accept, Escalate, Gate, Rubric, checks
from rubricgate.store import Store

rubric = Rubric([("no_promises", 1, checks.excludes(["guarantee"]))])
policy = {1: Accept(), 0: Escalate(to=lambda ticket: print(ticket.id, flush=True), timeout=300)}

@Gate(rubric, policy, store=Store(sys.argv[1]))
def reply(question):
    return "I guarantee a refund."

print(ascii(reply("Can I have my money back?")))
"""
SCROLL_BOXES = """[...document.querySelectorAll("main *")]
    .filter((box) => box.scrollHeight > box.clientHeight + 2)
    .filter((box) => !box.matches("textarea"))
    .filter((box) => /auto|scroll/.test(getComputedStyle(box).overflowY))
    .map((box) => box.className || box.id)"""

expect.set_options(timeout=60_000)


def stop_clock(page):
    """Timers then fire only when the test says, so that it neither waits for one nor races it."""
    page.clock.install()
    page.clock.pause_at(datetime.now() + timedelta(minutes=1))


def leave_by(page, key):
    with page.expect_event("load"):
        page.keyboard.press(key)


def rule_by(page, key):
    """Read the page for a moment, press the key, and let the time for an undo pass."""
    page.clock.fast_forward(1000)
    page.keyboard.press(key)
    with page.expect_event("load"):
        page.clock.run_for(3000)


def press_and_send(page, button):
    page.get_by_role("button", name=button).click()
    page.get_by_role("button", name="Send now").click()


def send(page, button):
    with page.expect_event("load"):
        press_and_send(page, button)


def test_a_waiting_call_returns_the_edit_made_in_the_page(store, url, page):
    edit = "Désolé.\nWe will <look> into it."
    with python("-c", WAITING_CALL, url) as call, serve_command(url) as (_, link), page:
        assert call.stdout.readline(), call.communicate()
        page.goto(link)
        page.get_by_role("link", name="1 escalation").click()
        with page.expect_event("load"):
            page.get_by_text("I guarantee a refund.").click()
        expect(page.get_by_text("Can I have my money back?")).to_be_visible()
        page.get_by_label("Edit the answer").fill(edit)
        assert call.poll() is None
        send(page, "Save edit")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        assert call.communicate(timeout=120)[0].strip() == ascii(edit)


def test_markup_shows_as_text(store, page, site):
    def marked_up(version):
        criterion = Criterion(MARKUP, 1, Anchored({1: MARKUP, 2: "Fine."}), MARKUP)
        judge = ScriptedJudge({MARKUP: (1, MARKUP)})
        return Rubric([criterion], name=MARKUP, version=version, judge=judge)

    messages = [{"role": MARKUP, "content": MARKUP, MARKUP: MARKUP}]
    texts = (MARKUP, {MARKUP: MARKUP, "messages": messages}, {"tag": MARKUP, "conversation": "c"})
    done, waiting = (escalate(store, *texts, scored_by=marked_up(LABEL)) for _ in range(2))
    scores = {MARKUP: 2}
    store.resolve(done, Review.edit(MARKUP, reviewer=MARKUP, note=MARKUP, scores=scores))
    store.backfill(marked_up(f"{LABEL}2"))
    tickets = (f"/tickets/{done}", f"/tickets/{waiting}", f"/decisions/{done}")
    for path in (
        f"/inbox?done={done}",
        *tickets,
        "/",
        "/conversation?name=c",
        "/decisions",
        "/calibration",
        "/dashboard",
    ):
        page.goto(site + path)
        assert MARKUP in page.inner_text("main"), path
        assert page.locator("main :is(img, script:not([type='application/json']))").count() == 0

    expect(page.locator(".annotation-text")).to_have_text(LABEL)
    expect(page.locator(".legend").first).to_contain_text(f"Backfilled with {LABEL}2")
    page.locator(".scatterlayer .point").first.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(LABEL)
    assert page.locator(".chart a").count() == 0

    page.goto(f"{site}/tickets/{waiting}")
    expect(page.get_by_label("Edit the answer")).to_have_value(MARKUP)


@on_both_databases
def test_a_queue_is_cleared_by_keyboard(store, page, site):
    skipped, approved, edited = (escalate(store) for _ in range(3))
    stop_clock(page)
    page.goto(f"{site}/inbox")
    for key in "jjjk":
        page.keyboard.press(key)
    leave_by(page, "Enter")
    assert page.url.endswith(approved)
    rule_by(page, "a")

    page.keyboard.press("e")
    page.keyboard.press("Control+A")
    page.keyboard.type("a rare jar")  # Letters that are shortcuts elsewhere.
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    page.keyboard.press("n")
    page.keyboard.type("noted")
    page.keyboard.press("Tab")
    page.keyboard.type("lead\n")
    page.keyboard.press("Escape")
    for key in ("s", "Tab", "ArrowRight"):
        page.keyboard.press(key)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("Saving your edit in 3 s")).to_be_visible()
    leave_by(page, "j")
    rule_by(page, "r")

    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert [store.ticket(id).review for id in (approved, edited, skipped)] == [
        Review.approve(),
        Review.edit("a rare jar", note="noted", reviewer="lead", scores={"overall": 0}),
        Review.reject(reviewer="lead"),
    ]
    assert {cookie["secure"] for cookie in page.context.cookies()} == {site.startswith("https")}


def test_no_ticket_is_ruled_on_by_accident(store, page, site):
    first, second, third = (escalate(store) for _ in range(3))
    stop_clock(page)
    page.goto(f"{site}/tickets/{first}")
    for sentence in ("are we sure about a refund", "wrong order number", "a rare error"):
        page.clock.fast_forward(1000)
        for letter in sentence:
            page.keyboard.press(letter)
            page.clock.fast_forward(150)
        page.clock.run_for(4000)
    page.keyboard.press("r")
    expect(page.get_by_text("Rejecting in 3 s")).to_be_visible()
    page.keyboard.press("Escape")
    page.clock.run_for(4000)
    expect(page.get_by_text("Nothing was sent")).to_be_visible()
    assert store.tickets("resolved") == []

    page.keyboard.press("a")
    page.keyboard.press("a")
    with page.expect_event("load"):
        page.clock.run_for(3000)
    page.keyboard.press("a")  # Too soon for anyone to have read the new ticket.
    page.clock.run_for(4000)
    assert [ticket.id for ticket in store.tickets()] == [second, third]

    page.dispatch_event("body", "keydown", {"key": "к", "code": "KeyR"})  # A Russian layout.
    leave_by(page, "Enter")
    assert store.ticket(second).review == Review.reject()


def test_a_rewrite_is_not_dropped_without_warning(store, page, site):
    id = escalate(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_label("Edit the answer").fill("Mine.")
    page.get_by_role("button", name="Undo changes").click()
    expect(page.get_by_label("Edit the answer")).to_have_value("bad")
    page.get_by_role("button", name="Bring my changes back").click()
    expect(page.get_by_label("Edit the answer")).to_have_value("Mine.")
    page.get_by_role("button", name="Reject").dblclick()
    expect(page.get_by_text("Rejecting drops your changes")).to_be_visible()
    expect(page.get_by_role("button", name="Send now")).to_be_hidden()
    send(page, "Drop them and reject")
    assert store.ticket(id).review == Review.reject()


def test_saving_twice_on_a_slow_database_saves_once(store, page, site, monkeypatch):
    id, resolve, is_free, saves = escalate(store), store.resolve, threading.Event(), []

    def slow_resolve(*arguments):
        saves.append(is_free.wait(60))
        return resolve(*arguments)

    monkeypatch.setattr(store, "resolve", slow_resolve)
    page.goto(f"{site}/tickets/{id}")
    # In one script, since Playwright would wait for the first press's request to end.
    with page.expect_event("load"):
        shown = page.evaluate("""() => {
            for (let press = 0; press < 2; press++)
                for (const button of ["[value=approve]", "[data-now]:not([hidden] *)"])
                    document.querySelector(button)?.click();
            return document.querySelector(".progress").innerText;
        }""")
        is_free.set()
    assert (shown.strip(), saves) == ("Saving…", [True])
    expect(page.get_by_role("status")).to_contain_text("The last ticket was approved")


@pytest.mark.parametrize("url", ["postgres"], indirect=True)
def test_an_outage_is_told_and_the_text_is_kept(store, postgres, page, site):
    id = escalate(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_label("Note").fill("Older.")
    postgres.stop("fast")
    try:
        press_and_send(page, "Reject")
        expect(page.get_by_text("Your rejection may not be saved")).to_be_visible()
    finally:
        postgres.start()
    with page.expect_event("load"):
        page.get_by_role("button", name="Send the rejection again").click()
    assert store.ticket(id).review == Review.reject(note="Older.")


def test_a_review_whose_confirmation_was_lost_is_shown_as_saved(store, page, site):
    id = escalate(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_label("Edit the answer").fill("Mine.")
    page.route(f"**/tickets/{id}", lambda route: (route.fetch(), route.abort()), times=1)
    press_and_send(page, "Save edit")
    expect(page.get_by_text("What you typed is kept in this browser")).to_be_visible()
    page.goto(f"{site}/inbox")
    page.get_by_role("link", name="Go back to it").click()
    expect(page.get_by_text("Your review was saved")).to_be_visible()
    expect(page.get_by_text("It was not saved")).to_be_hidden()


def test_a_ruling_is_sent_when_the_phone_is_locked_in_the_countdown(store, page, site):
    id = escalate(store)
    stop_clock(page)  # As a locked phone stops a page's timers.
    page.goto(f"{site}/tickets/{id}")
    page.get_by_role("button", name="Approve").click()
    with page.expect_event("load"):
        page.evaluate("""() => {
            Object.defineProperty(document, "hidden", { value: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""")
    assert store.ticket(id).review == Review.approve()


def test_a_refund_is_ruled_on_from_a_phones_first_screen(store, page, site):
    id = sample.hold_refund(store)
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(f"{site}/tickets/{id}")
    buttons = page.locator(".review footer").bounding_box()
    assert buttons["y"] + buttons["height"] <= 740
    for text in ("489", "at most 100", "not the whole order", "Yes please, go ahead."):
        box = page.locator(".lead").get_by_text(text).bounding_box()
        assert box["y"] + box["height"] <= buttons["y"], text

    page.get_by_label("amount").fill("45,50")
    page.get_by_role("button", name="Save edit").click()
    expect(page.get_by_label("amount")).to_have_accessible_description(re.compile("a number"))
    page.get_by_label("amount").fill("4550")
    page.get_by_role("button", name="Save edit").click()
    expect(page.get_by_role("button", name="Save it anyway")).to_be_in_viewport()
    expect(page.get_by_text("amount 489 → 4550")).to_be_in_viewport()
    page.get_by_label("amount").fill("45.50")
    send(page, "Save edit")
    assert store.ticket(id).final_output["amount"] == 45.5


def test_a_marked_word_in_a_long_answer_is_one_tap_away(store, page, site):
    answer = "All is well. " * 700 + "I guarantee it. " + "All is well. " * 500
    id = escalate(store, answer, scored_by=Rubric([("safe", 1, checks.excludes(["guarantee"]))]))
    page.set_viewport_size({"width": 390, "height": 740})
    page.goto(f"{site}/tickets/{id}")
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * 740
    page.get_by_role("link", name="Go to “guarantee”").click()
    expect(page.locator("mark")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport()


def test_two_tabs_share_a_draft(store, browser, site):
    id = escalate(store)
    with browser.new_context() as context:
        first, second = context.new_page(), context.new_page()
        for tab in (first, second):
            tab.goto(f"{site}/tickets/{id}?token={TOKEN}")
        first.get_by_label("Edit the answer").fill("Mine.")
        second.get_by_label("Note").fill("Noted.")
        first.reload()
        expect(first.get_by_label("Edit the answer")).to_have_value("Mine.")
        expect(first.get_by_label("Note")).to_have_value("Noted.")


def test_an_audit_with_no_scores_needs_a_second_thought(store, page, site):
    id = audit(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_role("button", name="Approve").click()
    send(page, "Go on without scores")
    assert store.ticket(id).review == Review.approve()


@on_both_databases
def test_a_click_on_a_chart_opens_its_calls(store, page, site):
    record(store, 12, ["good", "bad", "bad"])
    record(store, 2, ["good"])
    page.goto(f"{site}/dashboard")
    with page.expect_event("load"):
        page.locator(".scatterlayer .point").first.click(force=True)
    expect(page.locator("[data-row]")).to_have_count(3)
    page.get_by_label("Search").fill("bad")
    leave_by(page, "Enter")
    expect(page.locator("[data-row]")).to_have_count(2)


def test_an_edit_survives_a_reload_and_a_lost_race(store, page, site):
    id = escalate(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_label("Edit the answer").fill("Mine.")
    page.reload()
    expect(page.get_by_label("Edit the answer")).to_have_value("Mine.")
    store.resolve(id, Review.approve(reviewer="night shift"))
    page.get_by_role("button", name="Save edit").click()
    expect(page.get_by_role("alert")).to_contain_text("already approved by night shift")
    expect(page.get_by_label("What you typed")).to_have_value("Mine.")


@on_both_databases
def test_a_review_outlasts_a_reload_and_a_restart(store, mount, page, site):
    id = audit(store)
    page.goto(f"{site}/tickets/{id}")
    page.get_by_label("Note").fill("Half done.")
    page.get_by_label("Kind.").check()
    page.reload()
    expect(page.get_by_label("Kind.")).to_be_checked()
    mount.app = create_app(store, token="restarted")
    send(page, "Approve")
    page.get_by_label("Token").fill(f"{site}/?token=restarted")
    leave_by(page, "Enter")
    expect(page.get_by_label("Note")).to_have_value("Half done.")
    page.goto(f"{site}/")
    with page.expect_event("load"):
        page.get_by_role("link", name="Go back to it").click()
    send(page, "Approve")
    expect(page.get_by_role("status")).to_contain_text("The machine had scored it 0.85")
    expect(page.get_by_text("may not be saved")).to_be_hidden()
    assert store.ticket(id).review == Review.approve(note="Half done.", scores={"tone": 5})


def test_a_form_on_another_port_changes_nothing(store, page, site):
    id = escalate(store)
    form = (
        f'<link rel="icon" href="{site}/static/icon.svg">'
        f'<form method="post" action="{site}/tickets/{id}"><button name="action" value="approve">'
    )
    with serving(Starlette(routes=[Mount("/", HTMLResponse(form))])) as neighbour:
        page.goto(neighbour)
        page.get_by_role("button").click()
        expect(page.get_by_text("That was refused")).to_be_visible()
    assert store.ticket(id).status == "open"


def test_every_page_fits_a_phone_and_draws_its_charts(store, page, site):
    sample.fill(store, calls=150)
    sample.hold_refund(store)
    long = escalate(store, "x" * 5000, {"y" * 200: ["z" * 500]}, {"t": "t" * 200}, name="g" * 200)
    page.set_viewport_size({"width": 360, "height": 740})
    charts = {
        "/": 0,
        "/inbox": 0,
        "/conversation?name=cracked-jug": 0,
        f"/tickets/{long}": 0,
        f"/tickets/{store.tickets(kind='audit')[0].id}": 0,
        f"/decisions/{long}": 0,
        "/decisions?gate=returns-desk": 0,
        "/dashboard?gate=returns-desk": 3,
        "/calibration?gate=returns-desk": 2,
    }
    for path, count in charts.items():
        assert page.goto(site + path).ok
        expect(page.locator(".chart:has(.point)")).to_have_count(count)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.evaluate(SCROLL_BOXES) == [], path
