"""Numbers and quotations as models and sources really write them. The cases are model-labelled."""

import json
from datetime import date
from decimal import Decimal

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage

from rubricgate import checks

from .helpers import passes, result

NUMBERS, QUOTES = checks.numbers_grounded("source"), checks.quotes_grounded("source")


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("Revenue was $4.2 billion.", "Revenue was $4.2 million."),
        ("Revenue was $4.2B.", "Revenue was $4.2M."),
        ("It cost $4.2.", "It cost $4.2 million."),
        ("We reached 80k users.", "We reached 80 users."),
        ("We reached 5M users.", "We reached 5 users."),
        ("Sales were $50 million.", "We have 50 staff and sales of $3 million."),
        ("Sales were 1 million.", "Sales were 4 million."),
        ("Sales were 2 billion.", "Sales were two million."),
        ("A $3-billion deal", "A $3-million deal"),
        ("Umsatz: 3 Mrd. Euro", "Umsatz: 3 Mio. Euro"),
        ("销售额为300亿元。", "销售额为300万元。"),
        ("매출은 3억 원", "매출은 3만 원"),
        ("It is 5 crore.", "It is 5 lakh."),
        ("It is 5 billion.", "Figures in millions: 5"),
        ("It is 5 million.", "5 shops serve millions of people."),
        ("It weighs 1,299 kg.", {"kg": 1.299}),
        ("Fuel is $3.499.", "It is 3499."),
    ],
)
def test_a_number_of_another_magnitude_is_not_grounded(text, source):
    assert not passes(NUMBERS, text, source=source)


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("Der Preis ist 1.299 €.", {"price": 1299}),
        ("It weighs 1.299 kg.", {"kg": 1.299}),
        ("We have 16,181 users.", "Wir haben 16.181 Nutzer."),
        ("Revenue was $1.2B.", "Revenue was $1,200,000,000."),
        ("Revenue was $1,200 million.", "Revenue was $1.2bn."),
        ("Umsatz: 2,5 Mio. €", {"sales": 2.5e6}),
        ("売上は3億円です。", {"sales": 300000000}),
        ("1億2000万人", "120 million people"),
        ("3万5千円", "35,000"),
        ("重5千克", "5 kg"),
        ("السعر ١٬٢٥٠ ريال", {"price": 1250}),
        ("It is ₹5 lakh.", "5,00,000"),
        ("From $3 million to $5 million", "between $3 and $5 million"),
        ("3-5 million", "from 3,000,000 to 5,000,000"),
        ("Revenue was $4.2 million.", "Revenue (in millions): 4.2"),
        ("Revenue was $4.2 million.", {"revenue_usd_m": 4.2}),
        ("It is 5m long, in seat 12B.", "5 metres; row 12"),
        ("500,000 came.", "Half a million came."),
        ("The rate is 0.00001.", {"rate": 1e-05}),
    ],
)
def test_the_same_value_in_another_notation_is_grounded(text, source):
    assert passes(NUMBERS, text, source=source)


@pytest.mark.parametrize(
    "text",
    [
        "Returns take 30 days [Source 2].",
        "Returns take 30 days (Sources 1 and 2).",
        "Returns take 30 days [1-3][doc4][Document 2, p. 5].",
        "Returns take 30 days【4:0†source】.",
        "**Step 1:** Return it within 30 days. Then repeat step 2.",
        "### 2.1 Returns\nOption 2: wait 30 days.",
        "| # | Rule |\n|---|---|\n| 1 | 30 days |\n| 2 | none |",
        "1、30天内可退货\n（2）第3步",
        "<think>Is it 14 or 60?</think>It is 30 days.",
    ],
)
def test_citations_and_list_numbers_are_not_claims(text):
    assert passes(NUMBERS, text, source="Returns: 30 days.")
    assert not passes(NUMBERS, text.replace("30", "45"), source="Returns: 30 days.")


@pytest.mark.parametrize(
    "text",
    [
        "| Qty | Item |\n|---|---|\n| 1 | Desk |",
        "It takes [14 days].",
        "Walk 12 steps.",
        "## 2.5 million sold",
    ],
)
def test_a_number_that_only_looks_like_a_reference_is_a_claim(text):
    assert not passes(NUMBERS, text, source="Returns: 30 days.")


@pytest.mark.parametrize(
    "source",
    [
        [{"name": "find_v7", "id": "call_x7Q", "content": "Order 1042"}],
        [{"name": "find", "id": "call_7", "content": {"id": 1042}}],
        [{"role": "tool", "tool_call_id": "7", "content": '{"id": 1042}'}],
        [
            {
                "type": "tool_result",
                "tool_use_id": "7",
                "content": [{"type": "text", "text": "1042"}],
            }
        ],
        [ToolMessage([{"type": "text", "text": "1042", "id": "lc_7"}], tool_call_id="7")],
        [Document("Order 1042", metadata={"page": 7})],
        {"id": 1042, "content": "Late", "trace": "3f2a7c1e-7a7b-4c1d-9e8f-0a1b2c3d4e5f"},
        "Order 1042, request req_a7Bc91xZ",
    ],
)
def test_ids_and_metadata_ground_nothing_but_the_content_does(source):
    assert passes(NUMBERS, "It is order 1042.", source=source)
    assert not passes(NUMBERS, "It takes 7 days.", source=source)


def test_an_identifier_grounds_itself():
    assert passes(NUMBERS, "Track 1Z999AA10123456784.", source="code 1Z999AA10123456784")
    assert not passes(NUMBERS, "Track 1Z999AA10123456785.", source="code 1Z999AA10123456784")


@pytest.mark.parametrize(
    ("check", "text", "said"),
    [
        (QUOTES, 'It says "closed on Mondays".', "Hours:\nClosed on Mondays"),
        (QUOTES, 'It says "the café is shut".', "Today the café is shut."),
        (QUOTES, 'It says "café shut".', json.dumps({"inner": "café\nshut"})),
        (NUMBERS, "30天内可退货。", "退货期限30天"),
    ],
)
def test_a_source_in_json_text_grounds_what_it_says(check, text, said):
    content = json.dumps({"text": said})
    assert passes(check, text, source=[{"name": "look_up", "id": "a", "content": content}])
    assert passes(check, text, source=content)


def test_the_digits_of_an_escape_are_neither_a_claim_nor_a_source():
    assert passes(NUMBERS, json.dumps({"reply": "It’s here"}), source="")
    assert not passes(NUMBERS, "In 2019", source=json.dumps({"text": "It’s here"}))


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ('It says "the international standard applies".', "the inter-\nnational standard applies"),
        ('It says "the agreement ends in May".', "the agree\u00ad\nment ends in May"),
        ('"a well-known international rule"', "a well-\nknown inter-\r\nnational rule"),
        ("> the inter-\n> national rule", "the international rule"),
        ("> Refunds take five days.\n> — Returns policy", "Refunds take five days."),
        ("> Refunds take five days.\n>\n> - *Returns policy*", "Refunds take five days."),
        ("> Refunds take five days. — Returns policy", "Refunds take five days."),
        ('> "Refunds take five days," says the policy.', "Refunds take five days."),
        ('> The policy of the shop says: "five days"', "Refunds take five days."),
        ('It says "refunds take\nfive days".', "Refunds take five days."),
        ("> [!NOTE]\n> Keep the receipt.", ""),
        ("Home » Shop « back", ""),
        ('{"reply": "It says \\"five days\\"."}', "Refunds take five days."),
    ],
)
def test_a_faithful_quotation_is_grounded(text, source):
    assert passes(QUOTES, text, source=source)


@pytest.mark.parametrize(
    "text",
    [
        '> Refunds take ten years, says the "policy".',
        "> Refunds take five days.\n> Or ten years.\n> — Policy",
        'It says "refunds take\nten years".',
        "It says ‘refunds take\nten years’.",
        "Er sagte »zehn Jahre«.",
        "Han sa ”tio år”.",
        "彼は『十年』と言った",
        '{"reply": "It says \\"ten years\\"."}',
    ],
)
def test_an_invented_quotation_is_found(text):
    assert not passes(QUOTES, text, source="The policy: refunds take five days.")


FLIGHT = {"flight": "HAT069", "seats": 17, "leaves": "2024-05-20T19:00:00", "card": "card_4421486"}
IDS, SUMS = checks.ids_grounded("source"), checks.numbers_grounded("source", arithmetic=True)


@pytest.mark.parametrize(
    "text",
    [
        "HAT069 leaves at 7:00 PM on May 20th, 2024, with 17 seats.",
        "Flight hat069 leaves on 20 May at 7pm.",
        "It leaves on 5/20/2024 at 19:00, or 20.05.2024 at 7.00 p.m.",
        "Flight HAT 069 leaves on the 20th, in 2024.",
        "2024年5月20日 19h00",
        "I used card 4421486, the one ending in 1486.",
    ],
)
def test_codes_dates_and_times_are_grounded_in_their_usual_spellings(text):
    assert passes(NUMBERS, text, source=FLIGHT)
    assert passes(IDS, text, source=FLIGHT)


@pytest.mark.parametrize(
    "text",
    [
        "Flight HAT017",
        "It is $69.",
        "It is $19.",
        "20 seats",
        "At 7 AM",
        "At 07:00",
        "May 17",
        "May 20, 2025",
        "June 20",
    ],
)
def test_the_digits_of_a_code_date_or_time_ground_nothing_else(text):
    assert not passes(NUMBERS, text, source=FLIGHT)


def test_exponent_notation_is_read_by_its_value():
    assert [passes(NUMBERS, f"We paid {n}.", source="3.5E+01") for n in (35, 3.5)] == [True, False]


def test_data_is_checked_by_its_values():
    assert passes(NUMBERS, {"line2": [17, "2024-05-20"], "ok": True}, source=FLIGHT)
    assert not passes(NUMBERS, {"amount": 69}, source=FLIGHT)
    assert passes(IDS, {"flight_id": "HAT069", "count": 3}, source=FLIGHT)
    assert not passes(IDS, {"order_id": 1042}, source=FLIGHT)


CODES = "ZFA04Y HXDUBJ ORD-1042 A-17 cus_Ab3xK kim@a.org https://a.org/help DE89370400440532013000"


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("ZFA04Y", "ZFA40Y"),
        ("**HXDUBJ**", "**HXDUBA**"),
        ("reservation HXDUBJ", "reservation BANANA"),
        ("ORD-1042-related", "ORD-104"),
        ("order #1042", "order #1043"),
        ("A-17", "A-18"),
        ("ZFA04Y-HXDUBJ", "INV-ZFA04Y"),
        ("cus_Ab3xK", "cus_ab3xK"),
        ("Kim@a.org", "kim@a.org.uk"),
        ("[help](https://www.a.org/help/)", "[help](https://a.org/help?to=x)"),
        ("a.org", "b.org"),
        ("DE89 3704 0044 0532 0130 00", "DE89 3704 0044 0532 0130 01"),
    ],
)
def test_a_code_must_be_in_the_sources_exactly(right, wrong):
    assert passes(IDS, f"It is {right}.", source=CODES)
    assert not passes(IDS, f"It is {wrong}.", source=CODES)


@pytest.mark.parametrize(
    ("text", "right", "wrong", "source"),
    [
        ("Room {}", "B12", "B13", "We meet in B12."),
        ("Use bay {}.", "C4", "C5", "Bay C4 is free."),
        ("Bay: **{}**", "C4", "C5", {"bay": "C4"}),
    ],
)
def test_a_short_code_is_recognised_by_its_likeness_to_a_sources(text, right, wrong, source):
    assert passes(IDS, text.format(right), source=source)
    assert not passes(IDS, text.format(wrong), source=source)


def test_a_short_name_or_amount_is_no_code_despite_its_shape():
    source = "Sales fell in Q2, and reached 2K. In the third quarter they reached 5,000."
    assert passes(IDS, "In Q3, sales reached 5K.", source=source)


def test_words_names_and_quantities_are_no_codes():
    text = (
        "PLEASE NOTE: COVID-19, 2FA, a 24-hour 5kg MP3, the 3rd, mid-2020, 1500000. Booking FAILED."
    )
    assert passes(IDS, text, source=CODES)


TRIP = {"id": "ZFA04Y", "legs": [{"price": 152}, {"price": 103}], "people": ["Al", "Bo", "Cy"]}


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("That comes to ${}.", 255, 265),
        ("It was $152 and is now $103, so you get ${} back.", 49, 59),
        ("ZFA04Y costs ${} in total.", 765, 775),
        ("Two at $103 are ${}.", 206, 216),
        ("You are {} people.", 3, 7),
    ],
)
def test_arithmetic_allows_what_follows_from_related_amounts(text, right, wrong):
    assert passes(SUMS, text.format(right), source=TRIP)
    assert not passes(SUMS, text.format(wrong), source=TRIP)
    assert not passes(NUMBERS, text.format(right), source=TRIP)


SHOP = [
    {"items": [{"name": "Desk Lamp", "price": 48.37}, {"name": "Kettle", "price": 141.62}]},
    {"items": [{"name": "Keyboard", "price": 262.14}], "gift_card": {"balance": 60}, "fee": "15%"},
    {"variants": [{"price": round(230 + n * 2.71, 2)} for n in range(20)]},
]


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("The other keyboard is $238.13, so you get ${} back.", 24.01),
        ("The lamp and the keyboard come to ${}.", 310.51),
        ("$48.37 goes to your gift card, which will then hold ${}.", 108.37),
        ("A fee of 15% on $141.62 is ${}.", 21.24),
    ],
)
def test_an_amount_with_cents_may_follow_from_items_that_are_only_named(text, right):
    assert passes(SUMS, text.format(right), source=SHOP)
    assert not passes(SUMS, text.format(round(right + 3, 2)), source=SHOP)


def test_floating_point_noise_in_a_source_is_ignored():
    assert passes(NUMBERS, "Option 2 is $54.04.", source={"total": 54.040000000000006})


@pytest.mark.parametrize(
    ("text", "is_right"),
    [
        ("It leaves at 10:00 and lands at 13:45, after 225 minutes.", True),
        ("It leaves at 10:00 and lands at 13:45, after 235 minutes.", False),
        ("It leaves on May 31 and the return is the next day, June 1.", True),
        ("It leaves on May 31 and the return is the next day, June 2.", False),
    ],
)
def test_arithmetic_covers_durations_and_the_next_day(text, is_right):
    flight = {"date": "2026-05-31", "departs": "10:00:00", "arrives": "13:45:00"}
    assert passes(SUMS, text, source=flight) == is_right


def test_arithmetic_does_not_reach_every_amount_from_many_unrelated_ones():
    prices = [{"sku": f"SKU{n}", "price": 100 + 37 * n % 900} for n in range(40)]
    passed = sum(passes(SUMS, f"The total is ${n}.", source=prices) for n in range(100, 1000))
    assert passed < 60


def test_an_amount_may_repeat_an_earlier_answers_sum_but_not_its_invention():
    said = [{"role": "assistant", "content": "It is $137 + $470 = $607, and a fee of $391."}]
    prices = [{"price": 100 + 37 * n % 900} for n in range(40)]
    assert passes(SUMS, "Shall I charge $607?", source=prices, messages=said)
    assert not passes(SUMS, "Shall I charge $391?", source=prices, messages=said)


@pytest.mark.parametrize(
    ("text", "source", "is_grounded"),
    [
        ("It costs $1,200.50.", {"total": 1200.5}, True),
        ("It costs 1.200,50 €", {"total": Decimal("1200.50")}, True),
        ("It costs 1\u202f200", "1200", True),
        ("It costs $120.", "1200", False),
        ("It costs 5", "2.5", False),
        ("It costs 2.5", "2 or 5", False),
        ("$5,000 and 122.5", "$ 5 , 000 and 122 . 5", True),
        ("It was 2019. 5 came.", "5 came in 2019", True),
        ("1.2 million", "1,200,000", True),
        ("15%", {"rate": 0.15}, True),
        ("3 items, 21 days, 250 people", "three, twenty-one, two hundred and fifty", True),
        ("3-5 days", "three to five days", True),
        ("They won 3-1", "4-1, with three late goals", False),
        ("more than 100 people", "116 people", True),
        ("more than 100 people", "96 people", False),
        ("over 30 days", "35 days", False),
        ("On 5 March 2024", {"due": date(2024, 3, 5)}, True),
        ("Order A-1042", [{"id": "A-1042"}], True),
        ("Order A-1043", [{"id": "A-1042"}], False),
        ("1. Wait [2]\n2. Retry", "nothing", True),
        ("共１２件", "12", True),
        ("9" * 40, "9" * 39 + "8", False),
        ("42", [Document("It is 42")], True),
        ("42", [AIMessage("hello", response_metadata={"tokens": 42})], False),
        ("42", None, False),
    ],
)
def test_numbers_are_compared_by_value(text, source, is_grounded):
    assert passes(NUMBERS, text, source=source) is is_grounded


def test_a_reason_names_the_ungrounded_number_and_several_keys_may_ground():
    check = checks.numbers_grounded(["order.total", "question"])
    reason = result(check, "7, 8 or 9", order={"total": 7}, question="8?").reason
    assert '"9"' in reason
    assert '"8"' not in reason


@pytest.mark.parametrize(
    ("text", "is_grounded"),
    [
        ("It says “returns aren’t accepted,” sadly.", True),
        ('It says "Returns ... after [about] 30 days".', True),
        ('It says "30 days ... returns".', False),
        ('It says "returns are accepted".', False),
        ("It says ‘turns aren’t’.", False),
        ("> Returns are free", False),
        ("他说「不退款」", True),
        ("A 12\" and a 14\" pan aren't Kim's.", True),
    ],
)
def test_quotations_must_be_word_for_word(text, is_grounded):
    source = ["Returns aren't\naccepted after 30 days.", "我们不退款。"]
    assert passes(QUOTES, text, source=source) is is_grounded
