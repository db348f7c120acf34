"""Numbers and quotations as models and sources really write them. The cases are model-labelled."""

import json

import pytest
from langchain_core.documents import Document
from langchain_core.messages import ToolMessage

from rubricgate import checks

from .helpers import passes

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
