"""Whatever way a table or an array is saved, the model gets its values or the user gets the cause."""

import codecs
import gzip
import itertools
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

INPUTS = np.array([[0.5, -1.25, 1234.5], [-0.125, 2.75, 2000.25], [1.5, 0.375, 17.0]])
LABELS = [1, 0, 2]
ROWS = "1,0.5,-1.25,1234.5\n0,-0.125,2.75,2000.25\n2,1.5,0.375,17\n"
HEADER = "label,x1,x2,x3\n"
CLEAN = HEADER + ROWS
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RUN = "predict @Recorder {} --sigma 0.1 --N 20 -o log.tsv"


def read(cli, data):
    """The inputs as the model first sees them, the labels in the log, and the warnings."""
    Path("log.tsv").unlink(missing_ok=True)
    if "cli_nets" in sys.modules:
        sys.modules["cli_nets"].Recorder.batches.clear()
    result = cli.ok(RUN.format(data))
    labels = [int(row[1]) for row in cli.rows("log.tsv")[1:]]
    return sys.modules["cli_nets"].Recorder.batches[0].numpy(), labels, result.err


def table(content, options=""):
    Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return f"t.csv {options}"


def each_line(text, form):
    return "".join(form.format(line, n) + "\n" for n, line in enumerate(text.splitlines()))


SAME = {
    "no header": ROWS,
    "upper case": CLEAN.upper(),
    "label last": "a,b,c,Label \n0.5,-1.25,1234.5,1\n-0.125,2.75,2000.25,0\n1.5,0.375,17,2\n",
    "label unnamed": "digit,a,b,c\n" + ROWS,
    "numbered columns": "label,0,1,2\n" + ROWS,
    "tabs": CLEAN.replace(",", "\t"),
    "savetxt": "# label a b c\n"
    + "".join(" ".join(f"{v:.18e}" for v in row) + "\n" for row in np.c_[LABELS, INPUTS]),
    "aligned": each_line(ROWS.replace(",", "    "), "  {} "),
    "spaces after commas": ROWS.replace(",", ", "),
    "quoted": each_line(CLEAN.replace(",", '","'), '"{}"'),
    "quoted decimal commas": each_line(EUROPEAN.replace(";", '","'), '"{}"'),
    "grouped with commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "grouped with points": EUROPEAN.replace("1234,5", "1.234,5"),
    "grouped with spaces": EUROPEAN.replace("1234,5", "1\u00a0234,5"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "separator hint": "sep=;\n" + EUROPEAN,
    "padded title": "Test set,,,\n,,,\n" + CLEAN,
    "title with numbers": "Samples,3\nExported,2024\n\n" + CLEAN,
    "title and no header": "Test set of 2024, part one\n" + ROWS,
    "comments": "# made today\n" + ROWS + "# the end\n",
    "two header rows": "Class,Pixels,,\n" + CLEAN,
    "trailing separators": each_line(CLEAN, "{},,") + ",,,,,\n",
    "margin": each_line(CLEAN, ",{}"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "no final newline": ROWS.strip(),
    "legacy code page": ("Größen\n" + EUROPEAN).encode("cp1252"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + ROWS.encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN.encode()),
    "UTF-16 unmarked": ROWS.encode("utf-16-le"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_table_saved_another_way_gives_the_same_values(cli, name):
    inputs, labels, err = read(cli, table(SAME[name]))
    assert (inputs.tolist(), labels, err) == (INPUTS.tolist(), LABELS, "")


def test_the_habits_of_spreadsheets_combine(cli):
    dialects = [(",", "."), (";", ","), (";", "."), ("\t", ",")]
    tops = ["", HEADER, "Ergebnisse (März)\n\n" + HEADER]
    for (separator, mark), top, encoding in itertools.product(dialects, tops, ["utf-8-sig", "utf-16"]):
        text = (top + ROWS.replace("\n", "\n,,,\n", 1)).replace(",", separator).replace(".", mark)
        inputs, labels, _ = read(cli, table(text.replace("\n", "\r\n").encode(encoding)))
        assert (inputs.tolist(), labels) == (INPUTS.tolist(), LABELS), text


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b,c,Klasse\n0.5,-1.25,1234.5,1\n-0.125,2.75,2000.25,0\n1.5,0.375,17,2", "--label-column klasse"),
        ("0.5,-1.25,1234.5,1\n-0.125,2.75,2000.25,0\n1.5,0.375,17,2\n", "--label-column -1"),
        ("0,1,2,3\n" + ROWS, "--header"),
        ("label,x1,x2,x3,Remarks\n" + each_line(ROWS, "{},seen"), "--ignore-column remarks"),
        ("1,1,-2.5,2469\n0,-0.25,5.5,4000.5\n2,3,0.75,34\n", "--scale 2"),
    ],
)
def test_options_say_what_a_table_does_not(cli, content, options):
    inputs, labels, _ = read(cli, table(content, options))
    assert (inputs.tolist(), labels) == (INPUTS.tolist(), LABELS)


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_table_from_a_pipe_loses_no_row(cli):
    source, sink = os.pipe()
    os.write(sink, (ROWS * 200).encode())
    os.close(sink)
    assert read(cli, f"/dev/fd/{source} --skip 100")[1] == LABELS * 2
    os.close(source)


def test_a_row_index_is_left_out_with_a_warning(cli):
    inputs, labels, err = read(cli, table("," + HEADER + each_line(ROWS, "{1},{0}")))
    assert (inputs.tolist(), labels) == (INPUTS.tolist(), LABELS)
    assert "row index" in err


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("p0,p1,target\n0,3,1\n0,4,2\n", "--label-column target"),
        ("label,p1,p10,p2\n" + ROWS, "p2 stands after p10"),
        ("1,0,255\n2,17,3\n", "--scale 255"),
    ],
)
def test_a_likely_misreading_is_warned_of(cli, content, advice):
    assert advice in read(cli, table(content))[2]


@pytest.mark.parametrize(
    ("content", "point", "comma"), [("1;1.250;7\n", 1.25, 1250), ("1\t1,250\t7\n", 1250, 1.25)]
)
def test_thousands_or_decimals_are_not_guessed(cli, content, point, comma):
    assert "ambiguous" in cli.error(RUN.format(table(content)))
    assert read(cli, table(content, "--decimal point"))[0].tolist() == [[point, 7]]
    assert read(cli, table(content, "--decimal comma"))[0].tolist() == [[comma, 7]]


def test_a_later_row_settles_the_decimal_mark(cli):
    assert read(cli, table("1;1.250;7\n0;0,5;1\n"))[0].tolist() == [[1250, 7], [0.5, 1]]


@pytest.mark.parametrize("cell", ["", "NaN", "inf", "1e999", "n/a", "#DIV/0!", "1.2.3", "5 px", "50%"])
def test_a_bad_cell_is_named_wherever_it_stands(cli, cell):
    for top, row, column in itertools.product(["", "Title\n\n" + HEADER], [0, 2], [0, 1, 3]):
        cells = [line.split(",") for line in ROWS.splitlines()]
        cells[row][column] = cell
        message = cli.error(RUN.format(table(top + "".join(",".join(line) + "\n" for line in cells))))
        assert f"row {top.count(chr(10)) + row + 1}, column {column + 1}" in message


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", "", "no rows"),
        (HEADER, "", "no rows"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "", "damaged gzip"),
        ("1\n2\n", "", "at least one input value"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "", "not a text table"),
        (CLEAN + "Total,1.875,1.875,3251.75\n", "", "row 5, column 1 (label)"),
        (CLEAN + CLEAN, "", "row 5, column 1"),
        ("y,a,b,c\nx,x,x,x\n" + ROWS, "", "row 2, column 1"),
        (CLEAN + '# a,"b\n' + ROWS, "", "row 5, column 1"),
        ("NA,NA,NA,NA\n" + ROWS, "", "row 1, column 1"),
        (CLEAN + "1,2,3,4,5\n", "", "row 5, column 5"),
        (HEADER + ROWS.replace(".", ","), "", "decimal comma"),
        (EUROPEAN + "1;0.5;1;1\n", "", "row 5, column 2 (x1): '0.5' does not use the decimal mark"),
        ("0,1,2,3\n" + ROWS, "", "--header or --no-header"),
        ("y,0,1,2\n" + ROWS, "", "--header"),
        (",a,b,c\n" + ROWS, "", "--label-column"),
        ("0.5,1,1\n", "", "--label-column"),
        ("-1,1,1\n", "", "not a class number"),
        ("cat,1,1\ndog,2,2\n", "", "'cat' is not a class number"),
        ("label,x,Label\n1,2,3\n", "", "2 columns named"),
        ("label,x,file\n1,2,a.png\n1,3,b.png\n", "", "--ignore-column 'file'"),
        (CLEAN, "--label-column y", "no columns named 'y'"),
        (CLEAN, "--label-column 4", "no column at position 4"),
        (CLEAN, "--shape 2,2", "has 3 values"),
        (CLEAN, "--split test", "not an .npz"),
        ("10,1,1\n", "", "Label 10 is not a class"),
    ],
)
def test_a_table_that_cannot_be_read_gives_its_cause(cli, content, options, cause):
    assert cause in cli.error(RUN.format(table(content, options)))
    assert not Path("log.tsv").exists()


@pytest.mark.parametrize(
    "names",
    ["inputs labels", "X y", "images targets", "arr_0 arr_1", "x_test y_test", "val_images val_labels"],
)
def test_archives_under_the_usual_names(cli, names):
    np.savez_compressed("d.npz", **dict(zip(names.split(), (INPUTS, LABELS), strict=True)))
    inputs, labels, err = read(cli, "d.npz")
    assert (inputs.tolist(), labels, err) == (INPUTS.tolist(), LABELS, "")


def test_an_archive_of_two_splits_says_which_it_gave(cli):
    np.savez("d.npz", x_train=INPUTS[:2], y_train=[5, 6], x_test=INPUTS, y_test=LABELS)
    _, labels, err = read(cli, "d.npz")
    assert labels == LABELS
    assert "test split" in err
    assert read(cli, "d.npz --split train")[1] == [5, 6]


@pytest.mark.parametrize("labels", [np.uint8(LABELS), np.float32(LABELS)[:, None], np.eye(10)[LABELS]])
def test_a_pair_of_arrays_with_labels_in_any_form(cli, labels):
    np.save("x.npy", np.asfortranarray(np.arange(12).reshape(3, 4)).astype(">u2"))
    np.save("y.npy", labels)
    inputs, found, _ = read(cli, "x.npy y.npy --shape 1x2x2 --scale 4")
    assert inputs.tolist() == (np.arange(12).reshape(3, 1, 2, 2) / 4).tolist()
    assert found == LABELS


def test_only_predict_does_without_labels(cli):
    np.save("x.npy", [[1.0, 0], [-1, 0]])
    for name, data in (("a", "x.npy"), ("b", table("1,0\n-1,0\n", "--label-column none"))):
        cli.ok(f"predict @Lin {data} --sigma 0.1 -o {name}.tsv")
        assert cli.rows(f"{name}.tsv") == [["idx", "predict"], ["0", "1"], ["1", "0"]]
    for command in ("certify", "fit"):
        assert "needs labels" in cli.error(f"{command} @Lin x.npy --sigma 0.1 -o c")


@pytest.mark.parametrize(
    ("arrays", "options", "cause"),
    [
        ({"a": INPUTS, "b": LABELS}, "", "holds a, b"),
        ({"x": INPUTS, "answers": LABELS}, "", "holds x, answers"),
        ({"x": INPUTS, "y": [0, 1]}, "", "3 inputs"),
        ({"x": INPUTS, "y": [0, 1.5, 1]}, "", "label 1.5 of input 1"),
        ({"x": INPUTS, "y": ["a", "b", "c"]}, "", "class numbers"),
        ({"x": INPUTS * [[1], [1], [np.nan]], "y": LABELS}, "", "input 2"),
        ({"x": INPUTS.astype(object), "y": LABELS}, "", "Python objects"),
        ({"x": LABELS, "y": INPUTS}, "", "one input a row"),
        ({"x": np.zeros((3, 4, 4, 3)), "y": LABELS}, "--shape 3,4,4", "scramble"),
        ({"x": INPUTS, "y": LABELS}, "--label-column 1", "not a table"),
    ],
)
def test_an_archive_that_cannot_be_read_gives_its_cause(cli, arrays, options, cause):
    np.savez("d.npz", **arrays)
    assert cause in cli.error(RUN.format(f"d.npz {options}"))


def test_missing_and_truncated_files(cli):
    assert "absent.csv: No such file" in cli.error(RUN.format("absent.csv"))
    np.savez("d.npz", x=INPUTS, y=LABELS)
    np.save("d.npy", INPUTS)
    for path in (Path("d.npz"), Path("d.npy")):
        path.write_bytes(path.read_bytes()[:-30])
        assert "damaged" in cli.error(RUN.format(path))


def test_a_workbook_is_told_from_an_archive(cli):
    with zipfile.ZipFile("book.xlsx", "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
    assert "Save the sheet as CSV" in cli.error(RUN.format("book.xlsx"))
