"""The same records give the same arrays in every format, however people save them."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet
import pytest
from support import sample_lines
from support.preprocessing import jsonl, library_tokenizer, make_dataset, refusal, write

AWKWARD = [
    'a "quoted", word',
    "two\nlines\n\nand; a\ttab",
    '"starts quoted',
    "[1, {2}] \\",
    "é 语 😀",
]
RECORDS = [
    {"id": i, "article": text, "summary": f"sum {i}"}
    for i, text in enumerate(AWKWARD * 2 + sample_lines(91, seed=7))
]
TEMPLATES = {"source_template": "{id}: {article}\\n", "target_template": "{summary}"}
BOM = "\ufeff"


def table(records=RECORDS, **dialect):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), **({"lineterminator": "\n"} | dialect))
    writer.writeheader()
    writer.writerows(records)
    return out.getvalue()


def zstd(text):
    return pa.compress(text.encode(), "zstd", asbytes=True)


def parquet(records=RECORDS, **settings):
    out = io.BytesIO()
    pa.parquet.write_table(pa.Table.from_pylist(records), out, **settings)
    return out.getvalue()


def feather():
    out = io.BytesIO()
    columns = pa.Table.from_pylist(RECORDS)
    with pa.ipc.new_file(out, columns.schema) as writer:
        writer.write_table(columns, max_chunksize=20)
    return out.getvalue()


FORMATS = {
    "array.json": lambda: json.dumps(RECORDS, indent=2),
    "table.csv": table,
    "table.tsv": lambda: table(delimiter="\t"),
    "groups.parquet": lambda: parquet(row_group_size=13),
    "whole.parquet.gzip": lambda: parquet(compression="gzip"),
    "file.arrow": feather,
    "members.jsonl.gz": lambda: b"".join(gzip.compress(jsonl([r]).encode()) for r in RECORDS),
    "frames.jsonl.zst": lambda: zstd(jsonl(RECORDS[:9])) + zstd(jsonl(RECORDS[9:])),
}
HABITS = {
    "compact.json": lambda: json.dumps(RECORDS),
    "part-00001": lambda: jsonl(RECORDS),
    "lines.json": lambda: jsonl(RECORDS),
    "indented.jsonl": lambda: "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "WINDOWS.JSONL": lambda: BOM + jsonl(RECORDS).replace("\n", "\r\n\r\n"),
    "windows.json": lambda: BOM + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
    "excel.csv": lambda: BOM + table(delimiter=";").replace("\n", "\r\n") + ";;\r\n;;\r\n",
    "mac.csv": lambda: table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "titled.csv": lambda: "Summary\nExported on 3 May, by hand,\n\n" + table(),
    "hinted.csv": lambda: "sep=|\n" + table(delimiter="|"),
    "headed.csv": lambda: table().replace("id,article,summary", "ID, Article , SUMMARY", 1),
    "joined.csv": lambda: table(RECORDS[:50]) + "\n" + BOM + table(RECORDS[50:]),
    "packed.csv.gz": lambda: gzip.compress(table().encode()),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory, tiny_gpt2):
    scratch = tmp_path_factory.mktemp("clean")
    path = write(scratch / "clean.jsonl", RECORDS)
    made = make_dataset(scratch, model=tiny_gpt2, train_file=path, **TEMPLATES)
    texts = [f"{r['id']}: {r['article']}\n{r['summary']}<|endoftext|>" for r in RECORDS]
    assert made.train.tokens == [e.ids for e in library_tokenizer(tiny_gpt2).encode_batch(texts)]
    return made


@pytest.mark.parametrize("name", [*FORMATS, *HABITS])
def test_a_file_reads_like_the_clean_one(tmp_path, tiny_gpt2, clean, name):
    path = write(tmp_path / name, (FORMATS | HABITS)[name]())
    ranks = 3 if name in FORMATS else None
    made = make_dataset(tmp_path, model=tiny_gpt2, train_file=path, ranks=ranks, **TEMPLATES)
    assert (made.train, made.fingerprint) == (clean.train, clean.fingerprint)


def test_a_folder_that_datasets_saved(tmp_path, tiny_gpt2, clean):
    from datasets import Dataset, DatasetDict

    saved = tmp_path / "saved"
    DatasetDict(train=Dataset.from_list(RECORDS)).save_to_disk(saved, num_shards={"train": 2})
    write(saved / "train/cache-1.arrow", feather())
    options = {"model": tiny_gpt2, **TEMPLATES}
    assert (
        make_dataset(tmp_path, train_file=saved / "train", ranks=3, **options).train == clean.train
    )
    assert make_dataset(tmp_path, train_file=saved, **options).train == clean.train
    (saved / "train").rename(saved / "first")
    assert "none is named train" in refusal(tmp_path, train_file=saved, **options)


def test_lists_globs_and_folders(tmp_path, tiny_gpt2, clean):
    folder = tmp_path / "data"
    parts = [
        write(folder / "1.jsonl", RECORDS[:5]),
        write(folder / "2.csv", table(RECORDS[5:70])),
        write(folder / "3.jsonl", ""),
        write(folder / "4/deep.parquet", parquet(RECORDS[70:])),
    ]
    for other in ("README.md", ".hidden.jsonl", "picture.png"):
        write(folder / other, "not data")
    for files in (parts, folder, folder / "[0-9]*"):
        made = make_dataset(tmp_path, model=tiny_gpt2, train_file=files, ranks=2, **TEMPLATES)
        assert made.train == clean.train


def test_a_space_after_each_comma(tmp_path, tiny_gpt2):
    path = write(tmp_path / "a.csv", 'n, text\n1, one\n2, "two, three"\n')
    made = make_dataset(tmp_path, model=tiny_gpt2, train_file=path)
    assert library_tokenizer(tiny_gpt2).decode_batch(made.train.tokens) == ["one", "two, three"]


def test_a_tsv_without_quoting(tmp_path, tiny_gpt2):
    texts = ['"Hello," she said', '"never closed', 'five "inches"']
    rows = write(tmp_path / "a.tsv", "text\tn\n" + "".join(f"{text}\t1\n" for text in texts))
    lines = write(tmp_path / "a.txt", "\n".join(texts))
    first, second = [make_dataset(tmp_path, model=tiny_gpt2, train_file=f) for f in (rows, lines)]
    assert first.train == second.train


GOOD = '{"text": "good"}\n'
BAD_RECORDS = {
    "latin1.txt": (b"good\r\n\r\ncaf\xe9\r\ngood", "line 3: invalid UTF-8"),
    "broken.jsonl": (GOOD + '{"text": "a" "b"}\n' + GOOD, "line 2: broken JSON"),
    "missing.jsonl": (GOOD * 2 + '{"a": 1, "b": 2}', 'line 3: there is no field "text"'),
    "number.jsonl": (GOOD + "17\n" + GOOD, "line 2: the record is a number"),
    "deep.jsonl": (
        GOOD + '{"a":' + "[" * 10**6 + "\n" + GOOD,
        "line 2: lists and objects are nested",
    ),
    "array.json": ('["good",\n{"text":\n nope},\n"good"]', "line 3: broken JSON"),
    "packed.jsonl.gz": (gzip.compress(f"{GOOD}\n{{\n{GOOD}".encode()), "line 3: broken JSON"),
    "ragged.csv": ('n,text\n"1\n",good\n2,a,b\n3,good', "line 4: the row has 3 cells"),
    "quote.csv": ('text\ngood\n"a"b\ngood', "line 3: text follows a closing quote"),
    "bytes.parquet": (
        parquet([{"text": t} for t in (b"good", b"\xff", b"good")]),
        "row 2: invalid",
    ),
}


@pytest.mark.parametrize("name", BAD_RECORDS)
def test_a_bad_record_is_named_or_skipped(tmp_path, tiny_gpt2, name):
    content, cause = BAD_RECORDS[name]
    options = {"model": tiny_gpt2, "train_file": write(tmp_path / name, content)}
    assert f"{name}, {cause}" in refusal(tmp_path, ranks=3, **options)
    made = make_dataset(tmp_path, skip_bad_records=True, **options)
    assert made.train.tokens == [library_tokenizer(tiny_gpt2).encode("good<|endoftext|>").ids] * 2
    assert "1 skipped" in made.output and cause in made.output


def test_a_bad_line_in_concatenated_text(tmp_path, tiny_gpt2):
    path = write(tmp_path / "a.txt", b"one\r\ncaf\xe9 noir\r\ntwo\r\n")
    options = {"model": tiny_gpt2, "train_file": path, "concatenate": True}
    assert "line 2: invalid UTF-8" in refusal(tmp_path, **options)
    (block,) = make_dataset(tmp_path, skip_bad_records=True, **options).train.tokens
    assert library_tokenizer(tiny_gpt2).decode(block) == "one\ntwo\n"


BAD_FILES = {
    "notepad.txt": ("hello".encode("utf-16"), "is UTF-16"),
    "empty.txt": ("\n \n", "no example"),
    "cut.json": (json.dumps([{"text": "a"}] * 3)[:-1], "never closed"),
    "wrapped.json": (json.dumps({"data": [{"text": "a"}]}, indent=1), 'the record has "data"'),
    "columns.csv": ("My export\nid;body\n1;a\n", 'the record has "id", "body"'),
    "twice.csv": ("text,text\na,b\n", "two columns are named"),
    "columns.parquet": (parquet(), 'the record has "id", "article", "summary"'),
    "cut.parquet": (parquet()[:-20], "cannot read"),
    "cut.txt.gz": (gzip.compress(b"some text")[:-5], "ends too soon"),
    "cut.txt.zst": (zstd("some text")[:-2], "ends too soon"),
    "book.xlsx": (b"PK\x03\x04\x14", "save it as CSV"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_file_that_cannot_be_read_says_why(tmp_path, tiny_gpt2, name):
    content, cause = BAD_FILES[name]
    assert cause in refusal(tmp_path, model=tiny_gpt2, train_file=write(tmp_path / name, content))


@pytest.mark.parametrize(
    ("name", "start"), [("a.txt.zst", ""), ("a.json.zst", '["'), ("a.csv.zst", 'text\n"')]
)
def test_an_endless_record_is_refused(tmp_path, tiny_gpt2, name, start):
    # 64 GiB when unpacked.
    path = write(tmp_path / name, zstd(start) + zstd("x" * 2**24) * 4096)
    assert "limit of 64 MiB" in refusal(tmp_path, model=tiny_gpt2, train_file=path)
