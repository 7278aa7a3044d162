"""Which rows of an export are related, and which columns say so."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

import openpyxl
import pytest

from logitgate.cases.case import holds_out
from logitgate.cases.groups import grouped, relatives
from logitgate.cases.likeness import MAX_CLUSTER
from logitgate.cases.read import read_cases
from logitgate.errors import FileError
from logitgate.manifest import Cases
from tests.support.word_counter import own_word, write_rows

OPTIONS = [{"id": name, "description": name} for name in "abc"]
FIELDS = {"question": "Which?", "options": OPTIONS, "layout": "state-first"}
TEXT = "My parcel has not arrived although it was sent a week ago"
FOOTER = " Kind regards from the office. This message is meant only for those it is addressed to."


@pytest.fixture
def read(tmp_path):
    def read(rows, *headings, **columns):
        if rows is not None:
            write_rows(tmp_path / "x", rows, ("state", "label", *headings))
        return read_cases(Cases(source=str(tmp_path / "x"), columns=columns), FIELDS, dated=True)

    return read


@pytest.fixture
def groups(read):
    return lambda *given, **columns: grouped(read(*given, **columns).cases)


def sentence(seed, words=8):
    return " ".join(own_word(f"{seed} {place}")[:6] for place in range(words))


def sizes(cases):
    return sorted(Counter(case.group_id for case in cases).values(), reverse=True)


@pytest.mark.parametrize(
    ("other", "related"),
    [
        (TEXT, True),
        (TEXT.upper() + "!!", True),
        (f"Re: Fwd: {TEXT}. Any update?", True),
        (TEXT.replace("arrived", "arived"), True),
        (
            f"I have heard nothing from you, and would like to have an answer today.\n\n> {TEXT}",
            True,
        ),
        ("A parcel that you sent last week has not come", False),
        ("My card has not arrived", False),
    ],
)
def test_a_text_is_related_to_its_copies_and_replies_but_not_to_paraphrases(groups, other, related):
    assert sizes(groups([(TEXT, "a"), (other, "b")])) == ([2] if related else [1, 1])


def test_text_without_spaces_is_related_too(groups):
    text = "先週発送された荷物がまだ届いていません"
    assert sizes(groups([(text, "a"), (f"再送:{text}", "a"), ("返金をお願いします", "b")])) == [
        2,
        1,
    ]


def test_an_unrelated_row_keeps_the_side_that_its_own_hash_gives(groups):
    assert all(
        case.group_id == case.hash for case in groups([(sentence(n), "a") for n in range(99)])
    )


def test_tickets_and_texts_join_up_whatever_the_order_of_the_rows(groups):
    rows = [(sentence(n), "a", f"T{n // 3}") for n in range(30)] + [
        (f"Re: {sentence(0)}", "a", "T1")
    ]
    rows += [(sentence(n), "a", blank) for n, blank in enumerate(["", "", "N/A", "N/A"], 50)]
    rows += [("Thanks", label, f"T{n}") for n, label in enumerate("ab" * 5)]
    found = [groups(random.Random(seed).sample(rows, len(rows)), "ticket") for seed in range(3)]
    assert sizes(found[0]) == [9, *[4] * 8, 1, 1, 1, 1]
    assert (
        len({frozenset((it.hash, it.label, it.group_id) for it in cases) for cases in found}) == 1
    )


@pytest.mark.parametrize(
    "text", ["Printer not working", "Where is order {}?", "Reset pat{}@example.com"]
)
def test_ten_separate_tickets_make_a_state_frequent_and_nine_a_group(groups, text):
    rows = [(text.format(10_000 + n), "a") for n in range(90)]
    assert sizes(groups(rows[:9])) == [9] and sizes(groups(rows[:10])) == [1] * 10
    cases = groups(rows)
    assert all(case.frequent for case in cases)
    assert 20 <= sum(holds_out(case.group_id, learned=True) for case in cases) <= 40
    assert sizes(groups([(*row, "T01") for row in rows], "ticket")) == [90]


def test_a_templates_rows_about_one_order_stay_together(groups):
    forms = ["Where is order {}?", "Re: Where is order {}?", "Cancel order {} then"]
    assert (
        sizes(groups([(it.format(n), "a") for n in range(5000, 5020) for it in forms])) == [3] * 20
    )


@pytest.mark.parametrize(("step", "largest"), [(0, 12), (1, 1)])
def test_repeats_within_a_few_days_are_one_thread(groups, step, largest):
    rows = [(sentence(n), "a", f"2026-{n % 12 + 1}-01") for n in range(60)]
    rows += [(TEXT, "a", f"2026-{1 + step * n}-{n + 1}") for n in range(12)]
    assert sizes(groups(rows, "date"))[0] == largest


@pytest.mark.parametrize(("rows", "labels"), [(200, "a"), (15, "abc")])
def test_a_footer_relates_nothing_and_hides_no_follow_up(groups, rows, labels):
    mails = [(sentence(n, 4) + FOOTER, labels[n % len(labels)]) for n in range(rows)]
    assert sizes(groups([*mails, (f"Re: {mails[0][0]}", "a")])) == [2, *[1] * (rows - 1)]


def test_no_chain_swallows_a_file(groups):
    words = sentence("chain", 320).split()
    assert (
        10
        < sizes(groups([(" ".join(words[n : n + 8]), "a") for n in range(300)]))[0]
        <= MAX_CLUSTER
    )
    linked = [(sentence(n + step), "a", f"T{n}") for n in range(300) for step in (0, 1)]
    assert sizes(groups(linked, "ticket"))[0] <= 18


@pytest.mark.parametrize(
    ("heading", "values", "taken"),
    [
        *(
            (it, "xxy", True)
            for it in ["ticket_id", "TicketId", "Ticket #", "Ticket No.", "thread"]
        ),
        *(
            (it, "xxy", True)
            for it in ["Conversation ID", "Case Number", "Issue key", "Zendesk ticket ID"]
        ),
        ("Number", ["INC01", "INC01", "INC02"], True),
        ("id", "112", True),
        ("id", "123", False),
        ("Issue", ["refund", "refund", "login"], False),
        *((it, "112", False) for it in ["Customer ID", "Group", "Ticket type", "Priority"]),
    ],
)
def test_a_tickets_column_is_found_by_its_heading(read, heading, values, taken):
    found = read([(sentence(n), "a", value) for n, value in enumerate(values)], heading)
    assert found.ticket_columns == [heading] * taken
    assert sizes(grouped(found.cases))[0] == 1 + taken


@pytest.mark.parametrize(
    ("heading", "same_text", "same_label", "taken"),
    [
        ("zzz", True, True, True),
        ("zzz", False, True, False),
        ("element_id", False, True, True),
        ("element_id", False, False, False),
        ("Customer ID", False, True, False),
    ],
)
def test_another_column_is_taken_if_its_rows_agree(read, heading, same_text, same_label, taken):
    rows = [
        (
            sentence(n // 3 if same_text else n),
            "abc"[(n // 3 if same_label else n) % 3],
            100 + n // 3,
        )
        for n in range(60)
    ]
    assert read(rows, heading).ticket_columns == [heading] * taken


def test_a_column_of_kinds_is_no_ticket(read):
    rows = [(sentence(n), "a", ["Yes", "No"][n % 2], n % 2) for n in range(60)]
    assert read(rows, "Chat", "Thread").ticket_columns == []


def test_a_history_of_events_is_tickets_but_zipfs_repeats_are_frequent(groups):
    history = [(sentence(n), "a") for n in range(40) for _ in range(9 + n % 9)]
    assert len(sizes(groups(history))) == 40
    separate = [(*row, f"T{n}") for n, row in enumerate(history) if row[0] != sentence(0)]
    assert sum(it.frequent for it in groups(separate, "ticket")) > 0.9 * len(separate)
    zipf = [(sentence(rank), "a") for rank in range(1, 99) for _ in range(250 // rank)]
    assert max(sizes(groups(zipf))) == 9


@pytest.mark.parametrize(
    ("forms", "size"),
    [
        (["[#4801] {}", "About ticket 4801: {}"], 2),
        (["Late parcel\n\n{}", "RE: Fwd: late parcel\n\n{}"], 2),
        (["Hello,\n{}", "Hello,\n{}"], 1),
        (["It cost 1500. {}", "In 1500, {}"], 1),
    ],
)
def test_mails_are_related_by_their_tag_or_their_subject(groups, forms, size):
    assert (
        sizes(groups([(it.format(sentence(n, 20)), "a") for n, it in enumerate(forms)]))[0] == size
    )


def test_dates_whose_order_is_the_same_either_way_are_read(read):
    times = [it.time for it in read([("x", "a", f"3/{day}/2026") for day in (2, 8)], "date").cases]
    assert times[1] - times[0] == 6 * 86400


def test_a_named_column_replaces_the_one_that_is_found_and_none_takes_none(groups):
    rows = [(sentence(n), "a", f"T{n // 2}", f"C{n // 4}") for n in range(8)]
    assert sizes(groups(rows, "Ticket", "Who", group="who")) == [4, 4]
    assert sizes(groups(rows, "Ticket", "Who", group="none")) == [1] * 8


@pytest.mark.parametrize(
    "spelling",
    [
        *("%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.000Z", "%Y-%m-%d %H:%M:%S +0000", "%Y/%m/%d", "%Y%m%d"),
        *("%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M", "%d/%b/%y %I:%M %p", "%d-%b-%Y"),
        *("%B %d, %Y", "%a, %d %b %Y %H:%M:%S GMT", "%a %b %d %H:%M:%S +0000 %Y"),
        *(
            "%a %m/%d/%Y %I:%M %p",
            "%d%b%Y",
            "%Y%m%d%H%M%S",
            "%y-%m-%d",
            "%Y-%m-%d %H:%M America/New_York",
        ),
        lambda moment: int(moment.timestamp()),
        lambda moment: int(moment.timestamp()) * 1000,
        lambda moment: moment.timestamp() / 86400 + 25569,
    ],
)
def test_dates_are_read_as_they_are_spelt(read, spelling):
    moments = [datetime(2026, month, day, tzinfo=UTC) for month, day in ((1, 2), (2, 1), (11, 30))]
    texts = [spelling(it) if callable(spelling) else it.strftime(spelling) for it in moments]
    found = read([("x", "a", text) for text in [*texts, "", "n/a"]], "Created")
    assert [it.time for it in found.cases] == [*(it.timestamp() for it in moments), None, None]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2026", "02/01/2026"], "x:2: .*day.*month"),
        (["13/02/2026", "02/13/2026"], "x:2: .*day.*month"),
        (["2026-W01", "2026-W02"], "x:2: '2026-W01' is not a date"),
        (["2026-01-05", "2026-01-06", "3. Dezember 2026"], "x:4: '3. Dezember 2026' is not a date"),
    ],
)
def test_dates_that_cannot_be_told_are_named_with_the_way_out(read, texts, message):
    rows = [(sentence(text), "a", text) for text in texts]
    with pytest.raises(FileError, match=f"{message}.*--time-column"):
        read(rows, "date")
    assert read(rows, "date", time="none").time_column is None


@pytest.mark.parametrize(
    ("headings", "taken"),
    [
        (["Due date", "Updated", "Ticket created"], "Ticket created"),
        (["Closed", "timestamp"], "timestamp"),
        (["Organization created at", "Start date", "Created at"], "Created at"),
        (["Solved at", "Requested"], "Requested"),
        (["Eingang"], "Eingang"),
        (["Date of birth"], None),
    ],
)
def test_the_likeliest_column_of_dates_is_taken(read, headings, taken):
    rows = [("x", "a", "15 min", *["2026-01-31"] * len(headings))]
    assert read(rows, "Time", *headings).time_column == taken


def test_json_and_workbooks_have_their_columns_found_too(read, tmp_path):
    rows = [(sentence(n), "a", n // 2 + 1, datetime(2026, 1, n + 1)) for n in range(4)]
    objects = [
        {"state": a, "label": b, "ticket": {"id": c, "createdAt": str(d)}} for a, b, c, d in rows
    ]
    (tmp_path / "x").write_text("\n".join(map(json.dumps, objects)))
    found = [read(None)]
    book = openpyxl.Workbook()
    for row in [("state", "label", "ticket.id", "ticket.createdAt"), *rows]:
        book.active.append(row)
    book.save(tmp_path / "x")
    for cases in [*found, read(None)]:
        assert (cases.ticket_columns, cases.time_column) == (["ticket.id"], "ticket.createdAt")
        assert sizes(grouped(cases.cases)) == [2, 2]
        assert cases.cases[3].time - cases.cases[0].time == 3 * 86400


@pytest.mark.parametrize(
    ("tickets", "labels", "is_family"),
    [(12, "a", True), (9, "a", False), (12, "ab", False), (60, "a", False)],
)
def test_wordings_that_many_tickets_connect_are_frequent(groups, tickets, labels, is_family):
    """Each ticket shares one message with the ticket before it, and one with the next."""
    rows = [
        (sentence(at + step), labels[at % len(labels)], f"T-{at}")
        for at in range(tickets)
        for step in (0, 1)
    ]
    assert (sizes(groups(rows, "Ticket ID"))[0] == 2) is is_family


def test_a_ticket_is_found_in_another_file_whatever_the_order_of_its_columns(read):
    cases = read([(sentence(n), "a", f"T{n}", f"C{n}") for n in range(4)], "Ticket ID", "Thread ID")
    rows = [(sentence(n + 9), "a", f"C{n}", f"T{n}") for n in range(2, 6)]
    found = relatives(cases.cases, read(rows, "Thread ID", "Ticket ID").cases)
    assert [*map(bool, found)] == [True, True, False, False]


def test_the_januaries_of_three_years_are_not_read_year_first(read):
    found = read([("x", "a", it) for it in ("1/5/24", "1/17/25", "1/9/26")], "Created").cases
    assert [datetime.fromtimestamp(it.time, UTC).year for it in found] == [2024, 2025, 2026]
