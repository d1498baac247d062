"""Templates and paths pick texts from the rows of JSON and text files."""

import json
import random

import pytest
from corpora import multilingual_lines, public_data
from table_reader import CLEAN, ROWS


def test_a_template_fills_in_columns_and_keeps_doubled_braces(read):
    rows = read.rows("a.csv", "q,a.b[]\n{a},2\n", patterns=["{{{q}}} { a.b[] }{q} }}", "a.b[]"])
    assert rows == [["{{a}} 2{a} }", "2"]]


@pytest.mark.parametrize("template", ["{q", "q}", "{}", "{ }", "{{q}}", "{a{q}}", ""])
def test_a_malformed_template_is_refused(read, template):
    assert "literal brace as {{" in read.refusal("a.csv", "q\n1\n", patterns=[template])


def test_a_line_of_text_is_its_templates_one_field(read):
    rows = read.rows("a.txt", 'a,"b\n  c\td \n', patterns=["say {text}!", "text"])
    assert rows == [['say a,"b!', 'a,"b'], ["say c\td!", "c\td"]]


def test_json_numbers_keep_their_characters(read):
    words = ["1.50", "1e3", "-0", "1E+400", "123456789012345678901234567890", "true", "-Infinity"]
    words += ["9" * 400, "-0.001e-999", "Infinity"]
    text = "".join(f'{{"n":{word},"s":"{word} \\\\"}}\n' for word in words)
    assert read.rows("a.jsonl", text, patterns="ns") == [[word, word + " \\"] for word in words]


def test_a_kept_null_or_empty_list_is_empty_text_with_a_warning(read):
    assert read.rows("a.jsonl", '{"a": 1}\n{"a": null}\n{"a": NaN}\n{"a": []}', patterns="a") == [
        ["1"],
        *[[""]] * 3,
    ]
    assert read.log.count("\n") == 1 and 'a.jsonl:2: "a" is null' in read.log


@pytest.mark.parametrize(
    ("value", "pattern", "words"),
    [
        ("null", "a", '"a" is null'),
        ("NaN", "say {a}", '"a" is null'),
        ("[]", "a", '"a" is an empty list'),
        ('["x", null]', "a[]", '"a[]" is null'),
        ('["x", "y"]', "a", "Pick one with a[0], or make one text of them with join(a)"),
        ('[{"b": "x"}, {"b": "y"}]', "say {a.b}", '"a.b" is a list of 2 values'),
    ],
)
def test_text_for_the_model_is_never_null_or_part_of_a_list(read, value, pattern, words):
    first = '{"b": "x"}' if "b" in pattern else '"x"'
    message = read.refusal(
        "a.jsonl", f'{{"a": [{first}]}}\n{{"a": {value}}}', "--strict", patterns=[pattern]
    )
    assert "a.jsonl:2: " in message and words in message


def test_a_list_is_picked_from_or_joined(read):
    patterns = ["a[1]", "join(a)", '<{join(a, ", ")}>', "join(a[], '')", "join(b)", "b[]"]
    assert read.rows("a.jsonl", '{"a": ["x", "y"], "b": []}', "--strict", patterns=patterns) == [
        ["y", "x y", "<x, y>", "xy", "", ""]
    ]


def test_both_spellings_of_a_path_read_both_layouts(read):
    text = '{"answers": [{"text": "a"}, {"text": "b"}]}\n{"answers": {"text": ["a", "b"]}}'
    patterns = ["answers[].text", "answers.text[]", "answers[1].text", "answers.text[1]"]
    assert (
        read.values("a.jsonl", text, "--strict", patterns=patterns)
        == [[["a", "b"], ["a", "b"], ["b"], ["b"]]] * 2
    )


def test_a_field_that_is_not_read_may_hold_anything(read):
    row = {"junk": "\0 \ud83d \udc00 \ud83d\\ \\ud83d", "text": "😀 \\ud83d"}
    assert read.rows("a.jsonl", json.dumps(row), patterns=["text"]) == [[row["text"]]]


def test_one_row_of_objects_or_lists_is_not_taken_for_columns(read):
    assert read.rows("a.json", '{"t": {"en": "a", "de": "b"}}', patterns=["t.en"]) == [["a"]]
    assert read.values("a.json", '{"t": ["a", "b"]}', patterns=["t[]"]) == [[["a", "b"]]]
    assert read.rows("a.json", '{"meta": {"t": "a"}, "t": "b"}', patterns="t") == [["b"]]


def test_json_and_json_lines_read_under_each_others_names(read):
    assert read.rows("a.json", CLEAN["jsonl"]) == ROWS
    assert read.rows("a.jsonl", CLEAN["json"]) == ROWS


def test_paths_reach_into_objects_and_lists(read):
    row = {
        "T": {"en": "a"},
        "x.y": "b",
        "answers": [{"text": "c"}, {"text": "d"}],
        "l": {"t": [1, 2]},
    }
    patterns = ["t.en", "x.y", "answers[].text", "answers[1].text", "l.t", "{x.y}={l.t[]}"]
    assert read.values("a.jsonl", json.dumps(row), patterns=patterns) == [
        [["a"], ["b"], ["c", "d"], ["d"], ["1", "2"], ["b=1", "b=2"]]
    ]


NESTED = """{"note": {"a": [{}]}, "data": [
 {"qas": [{"q": "a", "extra": [{}, {}]},
          {"q": "b", "title": "own"}], "title": "first"},
 {"title": "none", "qas": []},
 {"title": "last", "qas": [
   {"q": "c"}]}]}"""


def test_nested_rows_see_their_parents_fields_and_know_their_lines(read):
    options = ["--records", "data[].qas[]"]
    rows = read.rows("a.json", NESTED, *options, patterns=["{title}: {q}"])
    assert rows == [["first: a"], ["own: b"], ["last: c"]]
    for question, line in [("a", 2), ("b", 3), ("c", 6)]:
        lacking = NESTED.replace(f'"q": "{question}"', '"other": ""')
        assert f"a.json:{line}:" in read.refusal("a.json", lacking, *options, patterns=["q"])


def test_streamed_records_see_outer_fields_that_come_after_them(read):
    text = '{"Data": [{"q": "a"}, {"q": "b"}], "version": 1.1}'
    assert read.rows("a.json", text, "--records", "data", patterns=["{q}{version}"]) == [
        ["a1.1"],
        ["b1.1"],
    ]
    assert read.rows("a.json", text, "--records", "data[1]", patterns="q") == [["b"]]


def test_a_wrong_records_path_is_refused_with_what_is_there(read):
    message = read.refusal("a.json", NESTED, "--records", "data[].rows[]", patterns=["q"])
    assert 'a.json:2: data.records = "data[].rows[]" needs "rows"' in message
    assert '"qas", "title"' in message


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_what_pythons_json_module_writes_is_read_back(read, ensure_ascii):
    rng = random.Random(1)
    pieces = [*'"\\{}[],:\n\r\t\x01 ', "1.5", "-", "NaN", "é", "😀", "\u2028", "\ufeff"]

    def value():
        text = "".join(rng.choices(pieces, k=rng.randrange(10)))
        return rng.choice(
            [text, text, rng.getrandbits(80), rng.gauss() * 10 ** rng.randint(-30, 30)]
        )

    rows = [{"a": value(), "b": [{"c": value()}, {"c": value()}]} for _ in range(1000)]
    expected = [[[str(row["a"])], [str(item["c"]) for item in row["b"]]] for row in rows]
    lines = "\n".join(json.dumps(row, ensure_ascii=ensure_ascii) for row in rows)
    whole = json.dumps(rows, ensure_ascii=ensure_ascii, indent=1)
    assert read.values("a.jsonl", lines, patterns=["a", "b[].c"]) == expected
    assert read.values("a.json", whole, patterns=["a", "b[].c"]) == expected


def write_generated_squad(path):
    """SQuAD's nesting, with the members that the patterns pass over."""
    draw, lines = random.Random(0), multilingual_lines(public=False)

    def some(make):
        return [make() for _ in range(draw.randint(1, 5))]

    def question():
        answers = some(lambda: {"answer_start": draw.randrange(500), "text": draw.choice(lines)})
        return {
            "answers": answers,
            "id": f"{draw.getrandbits(96):x}",
            "question": draw.choice(lines),
        }

    def paragraph():
        return {"context": draw.choice(lines), "qas": some(question)}

    articles = [{"paragraphs": some(paragraph), "title": title} for title in lines[:48]]
    path.write_text(json.dumps({"data": articles, "version": "1.1"}, ensure_ascii=False))
    return path


@pytest.mark.parametrize("name", [None, "xquad.en.json", "xquad.zh.json"])
def test_squads_format_reads_as_published(read, tmp_path, name):
    path = public_data(name) if name else write_generated_squad(tmp_path / "squad.json")
    expected = [
        [[f"{qa['question']} | {paragraph['context']}"], [each["text"] for each in qa["answers"]]]
        for article in json.loads(path.read_bytes())["data"]
        for paragraph in article["paragraphs"]
        for qa in paragraph["qas"]
    ]
    patterns = ["{question} | {context}", "answers[].text"]
    assert read.run("--records", "data[].paragraphs[].qas[]", path, patterns=patterns) == expected
