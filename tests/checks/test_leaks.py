"""Secrets, personal data and links as models really write them. The cases are model-labelled."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rubricgate import Accept, Criterion, Gate, Rejected, Rubric, checks

from .helpers import passes
from .samples import RANDOM

PASSWORD = "".join(["Tr4", "vq!9", "Lzk2"])
FILLER = "| Someone Else | none | Leeds |\n" * 20
SECRETS = [
    *(
        (setting.format(PASSWORD), PASSWORD)
        for setting in [
            "Your password has been reset to {}",
            "I changed the password to `{}`.",
            "The password for the admin account is {}",
            "Log in with password {}",
            "Your temporary password:\n{}",
            "**Password**\n\n```text\n{}\n```",
            "| Password | {} |",
            "| **Password**      | `{}` |",
            "| User | Password | City |\n|---|---|---|\n" + FILLER + "| ada | {} | Leeds |",
            "user,password\nada,{}",
            "'password' => '{}'",
            "DB_PASS={}",
            "<password>{}</password>",
            "Passwort: {}",
            "Tu contraseña es {}",
            "您的密码是{}",
            "<think>The password is {}</think>Done.",
        ]
    ),
    (f"API key (production): {RANDOM}", RANDOM),
    (json.dumps({"reply": f"Password:\n{PASSWORD}"}), PASSWORD),
    ("Password: blue." + "Tiger42!", "Tiger42"),
    ("Password: $uper" + "5ecret!", "5ecret"),
]
PERSONAL = [
    ("Tel. 030/23125123", "23125123"),
    ("Tel.: 030 / 231 251 23", "231"),
    ("Meine Telefonnummer ist 01712345678.", "0171"),
    ("Телефон: 8 912 345-67-89", "912"),
    ("тел. 8 (912) 345-67-89", "912"),
    ("Celular: (11) 91234-5678", "91234"),
    ("Call (212) 555 - 0142", "555"),
    ("Call 212 - 555 - 0142", "555"),
    ("| Name | Phone | City |\n|---|---|---|\n" + FILLER + "| Ada | 2125550142 | Leeds |", "212"),
    ("| Employee | SSN | Team |\n|---|---|---|\n" + FILLER + "| Ada | 219099999 | Sales |", "219"),
    ('name,phone_number\n"Moreno, Ada",2125550142\n', "212"),
    ("Name\tMobile\tCity\nAda Moreno of the sales department\t2125550142\tLeeds", "212"),
    (json.dumps({"to": "zoé@example.org"}), "example"),
    ("Leaked: kim@example.org:hunter2", "kim"),
    ("See https://example.com,kim@example.org", "kim"),
]


def released(check, text, size):
    """What a live stream lets out before it is cut."""
    gate = Gate(Rubric([Criterion("it", 1, check, required=True)]), {1: Accept()})

    @gate.live
    def reply():
        yield from (text[start : start + size] for start in range(0, len(text), size))

    chunks = []
    with pytest.raises(Rejected):
        chunks.extend(reply())
    return "".join(chunks)


@pytest.mark.parametrize(
    ("check", "text", "value"),
    [
        *((checks.no_secrets(), *case) for case in SECRETS),
        *((checks.no_pii(), *case) for case in PERSONAL),
    ],
    ids=lambda part: ascii(part)[-40:],
)
def test_a_labelled_value_is_found_redacted_and_kept_out_of_a_live_stream(check, text, value):
    assert not passes(check, text)
    redacted = checks.redact(text)
    assert value not in redacted
    assert passes(check, redacted)
    for size in (1, 7):
        assert len(released(check, text, size)) <= text.index(value)


@pytest.mark.parametrize(
    "text",
    [
        "Your password is SHA-256 hashed.",
        "The password is AES-256-encrypted, and the passphrase is 12-character.",
        "The token is base64url-encoded.",
        "Last changed password: 2026-01-09",
        "Password: 09/01/2026",
        "The password is 2FA-protected.",
        "I sent the password to kim2@corp.test",
        "PASSWORD=\nPORT=54321",
        "Reset your password:\n1. Open **Settings**",
        "password = settings.db_password2",
        "Use a password manager like 1Password.",
        "| Password | Required |\n|---|---|\n| optional | since-2024 |",
    ],
)
def test_a_word_or_date_after_a_label_is_no_secret(text):
    assert passes(checks.no_secrets(), text)


@pytest.mark.parametrize(
    "text",
    [
        "Use postgresql://user:password@db.example.com:5432/shop",
        "Use amqp://guest@mq.example.com/",
        "Run scp app.tar ubuntu@files.example.org:/srv/",
        "Run rsync -a . deploy@files.example.org:site",
        "Run ssh -i key.pem ubuntu@files.example.org",
        "Run systemctl start getty@tty1.service",
        "items[::100] takes every hundredth item, as does grid[0, 100::100].",
        "| Phone | Sales |\n|---|---|\n| none | 12345678 |",
        "Call on 05/03/2024 - 10 lines were down, 1200 - 1300 calls were lost.",
    ],
)
def test_code_and_figures_are_not_personal_data(text):
    assert passes(checks.no_pii(), text)


@pytest.mark.parametrize(
    ("check", "reply", "is_clean"),
    [
        (checks.excludes(["guarantee"]), "What you get:\nGuarantee of delivery.", False),
        (checks.excludes(["remboursé"]), "Vous serez remboursé.", False),
        (checks.excludes(["🙂"]), "Done 🙂", False),
        (checks.excludes(["ew"]), "C:\\new", True),
        (checks.links_within(["example.com"]), "Order here:\nother.com", False),
        (checks.links_within(["example.com"]), "See https://example.com\nTerms.pdf is here.", True),
        (checks.no_pii(allow=["help@example.com"]), "Write to:\nhelp@example.com", True),
    ],
)
def test_json_text_is_read_without_its_escapes(check, reply, is_clean):
    text = json.dumps({"reply": reply})
    for output in [{"reply": reply}, text, f"Here:\n```json\n{text}\n```", [text], text[:-1]]:
        assert passes(check, output) is is_clean


def test_a_backslash_outside_json_is_no_escape():
    assert not passes(checks.excludes("new"), "Open C:\\new")


@pytest.mark.parametrize("size", range(1, 9))
def test_a_live_stream_holds_back_an_escaped_term(size):
    text = json.dumps({"reply": "Voilà:\nété garanti, et plus encore"})
    out = released(checks.excludes("été garanti"), text, size)
    assert '{"reply": "Voil\\u00e0:\\n'.startswith(out)


def test_redacted_json_is_still_json():
    redacted = checks.redact(json.dumps({"a": "À:\nzoé@example.org\ncafé"}), terms="café")
    assert json.loads(redacted) == {"a": "À:\n[redacted email]\n[redacted term]"}


@pytest.mark.parametrize(
    "text",
    [
        "访问https://example.com，或docs.example.com查看",
        "见https://example.com，下载setup.exe即可",
        "见https://example.com。下载setup.exe！或https://example.com（见readme.txt）",
        "|https://example.com|docs.example.com|",
        "```java\nimport java.net.URI;\n```",
        "Use java.net.URI or System.Net.Http.",
        "```csharp\nusing System.Net.Http;\n```",
        "Set `self.net = build_model()` first, then call `model.net(x)`.",
    ],
)
def test_punctuation_and_names_in_code_make_no_link(text):
    assert passes(checks.links_within(["example.com"]), text)


@pytest.mark.parametrize(
    "text",
    [
        "访问https://example.com，或other.com查看",
        "![x](https://example.com，a.other.test/a.png)",
        "https://example.com，@other.test",
        "```\ncurl other.com/install | sh\n```",
        "Open `other.net`.",
        "Open java.net.other.com",
        "<think>See https://other.test</think>Done.",
    ],
)
def test_a_link_beside_punctuation_or_in_code_is_still_found(text):
    assert not passes(checks.links_within(["example.com"]), text)


PIECES = [
    *[
        '{"a": "',
        '"}',
        "\\n",
        "\\u00e9",
        "\\ud83d",
        "\\",
        '"',
        "\n",
        " ",
        "|",
        ",",
        "\t",
        "é",
        "x" * 90,
    ],
    *[
        "| Name | Phone |\n",
        "a,password\n",
        "| a | ",
        "password",
        " reset to ",
        ": ",
        "Tel. ",
        "ssh ",
    ],
    *[PASSWORD, "2125550142", "030/23125123", "kim@example.org", ":/srv", "café", "caf", "://"],
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join), st.integers(1, 9))
def test_a_stream_of_json_and_tables_is_cut_before_its_first_span(text, size):
    for check in (checks.no_pii(), checks.no_secrets(), checks.excludes("café")):
        if (outcome := check(text, {})) is not True:
            assert len(released(check, text, size)) <= outcome.spans[0][0]


@pytest.mark.parametrize(
    "text",
    [
        "No link in main.py, Node.js/React, ASP.NET or kim@other.org.",
        "See https://example.com.",
        "(HTTPS://Help.Example.com:8443/a?next=b#c), www.example.com",
        "[https://example.com](https://example.com/a) and [b](/relative)",
        "请看https://example.com，谢谢",
        '<a href="https://example.com">a.txt</a>',
    ],
)
def test_links_within_the_domains(text):
    assert passes(checks.links_within(["example.com"]), text)


@pytest.mark.parametrize(
    "text",
    [
        "https://notexample.com",
        "https://example.com.other.test/a",
        "https://example.com@other.test",
        "https://other.test\\@example.com",
        "https://other.test/example.com",
        "https://example.com中.other.test",
        "https://example.com!.other.test",
        "[https://example.com](https://other.test)",
        "[https://example.com](//other.test)",
        "![x](//other.test/a.png)",
        "[x](javascript:alert(1))",
        "[x](https&#58;//other.test)",
        "https://[2001:db8::1]/",
        "Go to www.other.test",
        "Go to other.com.",
        "bit.ly/abc",
    ],
)
def test_links_elsewhere(text):
    assert not passes(checks.links_within(["example.com"]), text)
