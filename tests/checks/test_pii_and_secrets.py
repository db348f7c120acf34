from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import AnyUrl, BaseModel

from rubricgate import Accept, Criterion, Gate, Rejected, Rubric, checks

from .helpers import passes, result, status
from .samples import LABELLED_SECRETS, PERSONAL, RANDOM, SECRETS

SETTINGS = ["{}", "It is {}.", "请联系{}谢谢", "**{}**, thanks", '{{"note": "x\\n{}"}}']


@pytest.mark.parametrize(("kind", "value"), PERSONAL)
def test_personal_data_is_found_wherever_it_stands(kind, value):
    for setting in SETTINGS:
        assert not passes(checks.no_pii([kind]), setting.format(value)), setting
    assert checks.redact(f"请联系{value}谢谢") == f"请联系[redacted {kind}]谢谢"


@pytest.mark.parametrize(
    "text",
    [
        "Call me on 467 3395",
        "电话13812345678",
        "467 3395 (mobile)",
        "Phone #4155552671",
        "SSN 536228471",
        "4111 1111 1111 1111 12 25",
        "2024 4111 1111 1111 1111",
        "BE68 5390 0754 7034 from now",
    ],
)
def test_neighbouring_words_and_numbers_help_or_do_no_harm(text):
    assert not passes(checks.no_pii(), text)


@pytest.mark.parametrize(
    "text",
    [
        "ts=1790000000005",
        "build 20260304091503",
        "4111 1111 1111 1112",
        "0.4111111111111111",
        "part 000-11-2222",
        "tax id 912-70-0000",
        "DE89 3704 0044 0532 0130 01",
        "Order 4155552671 ships 2024-03-05 at 10:30:15",
        "Call on 05.03.2024 about order 12345678",
        "Order number 415-555-2671",
        "ISBN 978-0-306-40615-7, ZIP 94105-1234, 1939-1945",
        "It rose by +1 200 000 to $1,234,567.89",
        "version 1.2.3.4 on 127.0.0.1, mask 255.255.255.0, not 999.1.1.1",
        "std::vector, a[1::2], 00:1a:2b:3c:4d:5e",
        "logo@2x.png, react@18.2.0, @kim, git@github.com:a/b",
        "550e8400-e29b-41d4-a716-446655440000",
    ],
)
def test_look_alikes_are_not_personal_data(text):
    assert passes(checks.no_pii(), text)
    assert checks.redact(text) == text


def test_kinds_narrow_the_search():
    assert passes(checks.no_pii(["card"]), "kim@example.org")


def test_allowed_values_pass_however_they_are_written():
    check = checks.no_pii(allow=["Help@shop.example", "@corp.example", "+1 415 555 2671"])
    assert passes(check, "help@shop.example, any@corp.example or (415) 555-2671")
    for text in ["xhelp@shop.example", "a@corp.example.org", "(415) 555-2672"]:
        assert not passes(check, text)


@pytest.mark.parametrize("secret", SECRETS)
def test_secrets_are_found_and_redacted_whole(secret):
    for setting in SETTINGS:
        assert not passes(checks.no_secrets(), setting.format(secret)), setting
    redacted = checks.redact(f"Use {secret} now")
    assert redacted.startswith("Use [redacted ")
    assert redacted.endswith("] now")


@pytest.mark.parametrize(("before", "secret", "after"), LABELLED_SECRETS)
def test_labelled_values_are_secrets(before, secret, after):
    assert not passes(checks.no_secrets(), before + secret + after)
    assert secret not in checks.redact(before + secret + after)


@pytest.mark.parametrize(
    "text",
    [
        "The password is incorrect. Your token: expired",
        'api_key = os.environ["OPENAI_API_KEY"]',
        "password: ${DB_PASSWORD1}",
        "api_key=YOUR_API_KEY_1234567890",
        "sk-" + "x" * 40,
        "a task-based-approach-to-risk-management and sk-learn-compatible-estimator-classes",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "postgres://user:password@localhost/db",
        "-----BEGIN PUBLIC KEY-----",
    ],
)
def test_talk_of_secrets_is_not_one(text):
    assert passes(checks.no_secrets(), text)


@dataclass
class Note:
    body: object


class Reply(BaseModel):
    notes: list[Note]


@pytest.mark.parametrize(
    "body",
    [
        "kim@example.org",
        4111111111111111,
        b"kim@example.org",
        {"kim@example.org": 1},
        {"phone": "4155552671"},
        AnyUrl("mailto:kim@example.org"),
    ],
)
def test_every_part_of_a_structured_output_is_searched(body):
    assert not passes(checks.no_pii(), Reply(notes=[Note(date(2024, 3, 5)), Note(body)]))


def test_a_fields_name_labels_its_value():
    assert not passes(checks.no_secrets(), {"api_key": RANDOM})
    assert passes(checks.no_secrets(), {"request_id": RANDOM})


def test_a_cycle_is_searched_once():
    loop = ["fine"]
    loop.append(loop)
    assert passes(checks.no_pii(), loop)


@pytest.mark.parametrize(
    "check",
    [
        checks.no_pii(),
        checks.no_secrets(),
        checks.no_refusal(),
        checks.no_ai_preamble(),
        checks.no_placeholders(),
        checks.no_repetition(),
        checks.links_within([]),
        checks.excludes("x"),
    ],
    ids=repr,
)
def test_an_opaque_object_is_an_error_and_not_a_pass(check):
    assert status(check, {"reply": object()}) == "error"


def test_a_reason_gives_kinds_and_counts_only():
    reason = result(checks.no_pii(), "a@example.org, b@example.org, +1 415-555-2671").reason
    assert reason == "remove every email address (2), phone number (1)"


@pytest.mark.parametrize(
    "check",
    [
        checks.no_pii(),
        checks.excludes("kimberly"),
        checks.not_(checks.contains("kimberly")),
        checks.all_of(checks.no_pii(), checks.numbers_grounded("source")),
        checks.quotes_grounded("source"),
        checks.links_within([]),
        checks.no_placeholders(),
        checks.no_repetition(),
        checks.equals(checks.Ref("source")),
        checks.word_count(max=checks.Ref("source")),
    ],
    ids=repr,
)
def test_logs_and_exceptions_repeat_neither_output_nor_context(check, logs):
    gate = Gate(Rubric([Criterion("it", 1, check)]), {1: Accept()})
    output = 'Mail kimberly@example.org, "kimberly" 7654321 https://kimberly.org {kimberly}. ' * 3
    with pytest.raises(Rejected) as raised:
        gate.decide(output, {"source": "zebedee"}).unwrap()
    assert logs
    for private in ("kimberly", "7654321", "zebedee"):
        assert private not in f"{logs} {raised.value}"


def test_redact_takes_every_match_in_any_case_and_leaves_the_rest():
    assert checks.redact("zeta Zeta “ZETA” zetas", terms="zeta") == (
        "[redacted term] [redacted term] “[redacted term]” zetas"
    )


def test_redact_gives_up_the_text_if_each_round_lays_more_bare():
    assert passes(checks.no_pii(), checks.redact("+14155552671" * 50))


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("DB_PASSWORD_REPLICA=hunter22", "DB_PASSWORD_REPLICA=[redacted password]"),
        ('"apiKeyV2": "a1b2c3d4e5f6g7h8"', '"apiKeyV2": "[redacted access token]"'),
        ("Password 2:\thunter22", "Password 2:\t[redacted password]"),
        ("password\t=\thunter22", "password\t=\t[redacted password]"),
        ("user,password_old\nkim,hunter22", "user,password_old\nkim,[redacted password]"),
        ("phone2: 555 0142", "phone2: [redacted phone]"),
        ("homePhoneNo:\t5550142", "homePhoneNo:\t[redacted phone]"),
        ("name,phone_work\nKim,5550142", "name,phone_work\nKim,[redacted phone]"),
        ("ssn_2:\t123456789", "ssn_2:\t[redacted ssn]"),
        (
            "Tel: 555 0142/555 0143 / 5550144",
            "Tel: [redacted phone]/[redacted phone] / [redacted phone]",
        ),
        ("020 7946 0958/020 7946 0959", "[redacted phone]/[redacted phone]"),
        ("+14155550142/+14155550143", "[redacted phone]/[redacted phone]"),
        ("０３ー１２３４ー５６７８です", "[redacted phone]です"),
        ("090―1234―5678", "[redacted phone]"),
    ],
)
def test_a_label_may_have_a_suffix_and_numbers_may_be_joined(text, left):
    assert checks.redact(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "https://cdn.example/npm/pkg@next.min.js",
        "https://unpkg.example/pkg@latest.bundle.mjs",
        "password_min_length: 123456, tokenId: a1b2c3d4e5f6g7h8, tokenizer: a1b2c3d4e5f6g7h8",
        "12345678/87654321 is about a seventh",
    ],
)
def test_what_only_resembles_them_is_left(text):
    assert checks.redact(text) == text
