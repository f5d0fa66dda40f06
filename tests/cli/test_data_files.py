"""Data files as people save them give the clean file's numbers, or a message with the cause."""

import io
import zipfile

import numpy as np
import pytest

from helpers import Nnc

TABLE = np.array([[1.5, -2, 1234.25], [0.125, 5, 6], [7, 8e-3, 9]])
CLEAN = "a,b,c\n1.5,-2,1234.25\n0.125,5,6\n7,8e-3,9\n"
ROWS = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

ECHO = """
    const width = 3
    input x: ff(width)
    output y = x * 1
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """Models that give their input back, by its width."""
    nnc = Nnc(tmp_path_factory.mktemp("echo"))
    return {
        width: nnc.compile(ECHO, "--precision", "f64", f"-Dwidth={width}", name=f"e{width}").library
        for width in (1, 3)
    }


@pytest.fixture
def read(nnc, libraries):
    def read(contents, pick="", name="data.csv", width=3, status=0, flags=()):
        (nnc.folder / name).write_bytes(contents.encode() if type(contents) is str else contents)
        arguments = ["--device", "cpu", "--input", f"x={name}{pick}", "--output", "y.npy"]
        done = nnc("run", libraries[width], *arguments, *flags, status=status)
        return done.stderr if status else np.load(nnc.folder / "y.npy")

    return read


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


SAME_TABLE = {
    "clean": CLEAN,
    "no header": ROWS,
    "no final newline": CLEAN.rstrip(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + ROWS,
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "units": CLEAN.replace("c\n", "c\nkg,m/s²,[a.u.]\n"),
    "some units": CLEAN.replace("c\n", "c\n,1/min,\n"),
    "comments": "#rate,100\n# 1,2,3\n" + CLEAN.replace("\n7", "\n# checked, 2024\n#\n7"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas, no header": GERMAN.partition("\n")[2],
    "grouped": GERMAN.replace("1234", "1.234"),
    "quoted groups": CLEAN.replace("1234.25", '"1,234.25"'),
    "sep line": "sep=;\n" + GERMAN,
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"a, ""x""","b\nb","c"\n"1.5","-2","1234.25"\n0.125,5,6\n7,8e-3,9\n',
    "title": "Measurements, 2024\n\n" + CLEAN,
    "padded title": "Measurements,,\n,,\n" + CLEAN,
    "title, no header": "Measurements\n" + ROWS,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows around": ",,\n" + CLEAN + ",,\n,,\n",
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "unicode minus": CLEAN.replace("-2", "\u22122"),
    "pandas index": ",a,b,c\n" + "".join(f"{i},{r}\n" for i, r in enumerate(ROWS.split())),
    "pandas unnamed": ",0,1,2\n" + "".join(f"{i},{r}\n" for i, r in enumerate(ROWS.split())),
    "savetxt": saved(np.savetxt, TABLE, header="a b c", footer="the end"),
}


@pytest.mark.parametrize("variant", SAME_TABLE)
def test_csv_variants_give_the_same_numbers(read, variant):
    np.testing.assert_array_equal(read(SAME_TABLE[variant]), TABLE)


@pytest.mark.parametrize(
    "text, message",
    [
        ("a,b,c\n1,2,3\n4,,6\n", "data.csv:3: column 'b' is empty"),
        ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "data.csv:3: column 'c' is empty"),
        ("1,2\n4,5,6\n7,8,9\n", "data.csv:1: column 3 is empty"),
        ("a,b,c\n,,3\n4,5,6\n7,8,9\n", "data.csv:2: column 'a' is empty"),
        ("a,b,c\n1,2,3\n4,5,6,7\n", "data.csv:3: this row has 4 cells, but the header has 3"),
        ("1,2,x\n4,5,6\n", "data.csv:1: 'x' in column 3 is not a number"),
        ("a,b,c\n4,5,6\n7,8,9\n1,2,3kg\n", "data.csv:4: '3kg' in column 'c' is not"),
        ("a,b,c\n1,2,3\n\n4,NA,6\n", "data.csv:4: column 'b' has no value, only 'NA'"),
        ("1,2,3\n#N/A,5,6\n", "data.csv:2: column 1 has no value"),
        ("a,b,c\n1,2,0x10\n", "'0x10' in column 'c' is not a number"),
        ("a;b;c\n1;2;1.234\n", "data.csv:2: '1.234' in column 'c' is ambiguous"),
        ("a\tb\tc\n1\t2\t1,234\n", "data.csv:2: '1,234' in column 'c' is ambiguous"),
        ("a;b;c\n1,5;2;3\n4.5;5;6\n", "data.csv:3: '4.5' in column 'a' has a decimal '.'"),
        ('a,b,c\n1,2,3\n4,"5,6\n', "data.csv:3: a quote opens here and never closes"),
        ("a,b,c\n", "no rows of data"),
        ("", "the file is empty"),
        (b"\x01\x02\x00\x03", "neither .npy, .npz nor text"),
    ],
)
def test_doubtful_csv_is_refused_with_its_line(read, text, message):
    assert message in read(text, status=1)


WIDE = 'name,Größe,"b, in mm",Top Speed,d\nann,1,2,3,4\nbob,5,6,7,8\n'


@pytest.mark.parametrize(
    "pick, columns",
    [
        (":2..4", [0, 1, 2]),
        (":GRÖSSE..top_speed", [0, 1, 2]),
        (":d,2..3", [3, 0, 1]),
        (":b, in mm", [1]),
        (":5", [3]),
    ],
)
def test_columns_are_picked_by_name_or_number(read, pick, columns):
    expected = np.arange(1, 9).reshape(2, 4)[:, columns]
    np.testing.assert_array_equal(read(WIDE, pick, width=len(columns)), expected)


@pytest.mark.parametrize(
    "text, pick, message",
    [
        (WIDE, ":Top Sped", "did you mean 'Top Speed'"),
        (WIDE, ":0", "they count from 1 to 5"),
        (WIDE, ":4..2", "runs backwards"),
        ("a,a\n1,2\n", ":a", "columns 1 and 2 are both called 'a'"),
        ("1,2\n3,4\n", ":a", "there is no header"),
    ],
)
def test_bad_picks_are_explained(read, text, pick, message):
    assert message in read(text, pick, width=1, status=1)


@pytest.mark.parametrize(
    "text, pick, expected",
    [
        ("id,a\n#1,1\n#2,3\n7,5\n", ":a", [1, 3, 5]),
        ("#1,1.5\n#2,3.5\n#3,5.5\n", ":2", [1.5, 3.5, 5.5]),
        ("id\ta\n#b c\t1\nd\t3\n# end\n", ":a", [1, 3]),
        ("id a b\n#1 1 2\n#see the note 2\n#2 3 4\n", ":a", [1, 3]),
        ("id,a\n# 1,1\n# 2,3\n", ":a", [1, 3]),
        ("a,kind\ncm,\n1,x\n3,y\n", ":a", [1, 3]),
        ("left,right\na,b\n1,2\n3,4\n", ":b", [2, 4]),
        ("sample,400,410\ns1,0.5,0.6\ns2,0.7,0.8\n", ":410", [0.6, 0.8]),
        ("s1,0.5,0.6\ns2,0.7,0.8\n", ":3", [0.6, 0.8]),
        ("0,0\n0.1,0.2\n0.3,0.4\n", ":2", [0, 0.2, 0.4]),
        ("1,2\n3,4\n", ":2", [2, 4]),
    ],
)
def test_every_sample_is_read_and_nothing_else(read, text, pick, expected):
    assert read(text, pick, width=1).ravel().tolist() == expected


@pytest.mark.parametrize(
    "text, pick, message",
    [
        ("a,b\n1,2\n,\n3,4\n", ":1", "data.csv:3: this row is empty"),
        ("a;b\n;\n# note\n3;4\n", ":1", "data.csv:2: this row is empty"),
        (",\n1,2\n3,4\n", ":1", "data.csv:1: this row is empty"),
        ('a\n1\n""\n3\n', "", "data.csv:3: this row is empty"),
        ("a\n1\n\n3\n", "", "data.csv:3: this row is empty"),
        ("a\n1\n#2\n3\n", "", "data.csv:3: '#2' in column 'a' is not a number"),
        ("a\n#DIV/0!\n3\n", "", "data.csv:2: column 'a' has no value"),
        ("a,b\n1,2\n# 3,4\n5,6\n", ":b", "data.csv:3: this row starts with '#'"),
        ("id,a\n#x,NA\ny,3\n", ":a", "data.csv:2: column 'a' has no value"),
        ("a,b\nlost,lost\n3,4\n", ":a", "if it holds units or more titles, --header skips it"),
        ("a,b\n5kg,3m\n3,4\n", ":a", "'5kg' in column 'a' is not a number"),
        ("a,b\n1,x\ny,z\n3,4\n5,6\n", ":a", "data.csv:3: 'y' in column 'a' is not a number"),
        ("id,a\nx,1\ny,2\nTotal,3\n", ":a", "data.csv:4: the row 'Total' seems to sum up"),
    ],
)
def test_a_row_that_would_shift_the_results_is_refused(read, text, pick, message):
    assert message in read(text, pick, width=1, status=1)


@pytest.mark.parametrize(
    "top, rest",
    [
        ("0,1", "5,6\n7,8"),
        ("1,2", "5,6.5\n7,8.5"),
        ("400,410", "0.55,0.6\n1,0.8"),
        ("400.5,401.5", "0.55,0.6\n1,0.8"),
        ("2019,2020", "5120,6000\n1500,1800"),
        ("10,20,30", "12,25,17\n9,14,33"),
        ("sample,400,410", "s1,398,415\ns2,402,409"),
        ("name,400,410", "ann,398,415\nbob,402,409"),
        ("id,7,3", "1,5,6\n2,8,2"),
        (",7,3", "0,5,6\n1,8,2"),
        ("#sample,400,410", "s1,0.55,0.6\ns2,0.7,0.8"),
    ],
)
def test_a_first_row_that_could_be_either_needs_an_option(read, top, rest):
    text = f"{top}\n{rest}\n"
    message = read(text, ":2", width=1, status=1)
    assert "data.csv:1: this row could be a header or a sample" in message
    assert "--header" in message and "--no-header" in message
    column = [float(row.split(",")[1]) for row in text.split()]
    for flag, expected in ("--header", column[1:]), ("--no-header", column):
        assert read(text, ":2", width=1, flags=[flag]).ravel().tolist() == expected


def test_the_header_options_are_obeyed_and_may_name_files(read):
    np.testing.assert_array_equal(read(ROWS, flags=["--header"]), TABLE[1:])
    np.testing.assert_array_equal(read("x,y,z\n" + CLEAN, flags=["--header"]), TABLE)
    np.testing.assert_array_equal(
        read(ROWS, flags=["--header", "--no-header=y.npy,data.csv"]), TABLE
    )
    assert "no such file" in read(ROWS, flags=["--header=dta.csv"], status=2)
    assert "'a' in column 1 is not a number" in read(CLEAN, flags=["--no-header"], status=1)
    assert "give --header or" in read(CLEAN, flags=["--header", "--no-header"], status=2)


@pytest.mark.parametrize(
    "encoding, title",
    [
        ("cp1251", "длина"),
        ("cp1252", "größe"),
        ("sjis", "長さ"),
        ("utf-16", "é"),
        ("utf-16be", "a"),
    ],
)
def test_text_that_is_not_utf8_needs_its_encoding(read, encoding, title):
    contents = CLEAN.replace("a", title).encode(encoding)
    assert "--encoding" in read(contents, status=1)
    flags = ["--encoding", encoding]
    np.testing.assert_array_equal(read(contents, f":{title}..c", flags=flags), TABLE)


def test_an_unknown_encoding_is_refused(read):
    assert "does not take 'latin-99'" in read(CLEAN, flags=["--encoding", "latin-99"], status=2)


def test_a_title_matches_in_either_composition(read):
    np.testing.assert_array_equal(read(CLEAN.replace("a", "e\u0301"), ":\u00e9..c"), TABLE)


def test_one_column_may_have_decimal_commas(read):
    np.testing.assert_array_equal(read("mpg\n18,5\n15\n0,25\n", width=1), [[18.5], [15], [0.25]])
    assert "has shape [3, 2]" in read("18,5\n15,1\n0,25\n", width=1, status=1)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u1", ">i2", "u2", "i4", ">u4", ">i8", "u8", "f2", ">f2", ">f4", "f8", "g"]
)
def test_npy_of_any_type_and_order(read, dtype, order):
    array = np.array([[0, 1, 2.5], [100, -3, 6e-6]])
    array = (abs(array) if "u" in dtype else array).astype(dtype, order=order)
    np.testing.assert_array_equal(read(saved(np.save, array), name="x.npy"), array.astype("f8"))


def test_large_npy_is_mapped_and_read_whole(read):
    array = np.arange(2_400_000, dtype=">f8").reshape(-1, 3)
    np.testing.assert_array_equal(read(saved(np.save, array), name="x.npy"), array)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("wide_from", [zipfile.ZIP64_LIMIT, 10], ids=["small", "as from 2 GiB"])
def test_npz_gives_the_named_or_picked_array(read, save, wide_from, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", wide_from)
    archive = saved(save, other=-TABLE, x=TABLE)
    np.testing.assert_array_equal(read(archive, name="d.npz"), TABLE)
    np.testing.assert_array_equal(read(archive, ":other", name="d.npz"), -TABLE)
    assert "it holds other, x" in read(archive, ":z", name="d.npz", status=1)
    damaged = bytearray(archive)
    damaged[120] ^= 1
    assert "damaged" in read(bytes(damaged), ":other", name="d.npz", status=1)
    half_listed = b"PK\1\3".join(archive.rsplit(b"PK\1\2", 1))
    assert "list of arrays" in read(half_listed, name="d.npz", status=1)


@pytest.mark.parametrize(
    "contents, message",
    [
        (saved(np.save, TABLE)[:-1], "cut short: shape [3, 3] needs 72 bytes, but 71 follow"),
        (saved(np.save, TABLE)[:40], "cut short within its header"),
        (saved(np.save, TABLE) * 2, "save one array a file"),
        (saved(np.save, TABLE.astype(complex)), "complex numbers"),
        (saved(np.save, TABLE.astype(object)), "pickled Python objects"),
        (saved(np.save, np.zeros(3, "f4,f4")), "named fields"),
        (saved(np.save, TABLE).replace(b"shape", b"shapf"), "header is damaged"),
        (saved(np.save, np.zeros((0, 2**62), bool)), "impossibly large"),
        (CLEAN, "not an .npy file"),
    ],
    ids=lambda value: value if type(value) is str and "\n" not in value else "",
)
def test_bad_npy_is_refused(read, contents, message):
    assert message in read(contents, name="x.npy", status=1)


def test_paths_may_hold_spaces_quotes_accents_and_colons(read):
    np.testing.assert_array_equal(read(CLEAN, ":a..c", name="é 'x\" a=b 12:30.csv"), TABLE)


def test_written_csv_reads_back_to_the_same_bits(nnc, libraries):
    values = np.append(np.random.default_rng(0).normal(size=27), [np.nan, np.inf, 1e-300])
    nnc.write("x.npy", values.reshape(-1, 3))
    nnc("run", libraries[3], "--input", "x.npy", "--output", "y.csv")
    np.testing.assert_array_equal(np.loadtxt(nnc.folder / "y.csv", delimiter=",").ravel(), values)


def test_a_damaged_name_does_not_let_another_array_pass_for_the_only_one(nnc):
    np.savez(nnc.folder / "d.npz", x=np.ones((1, 2)), other=np.zeros((1, 2)))
    before, _, after = (nnc.folder / "d.npz").read_bytes().rpartition(b"x.npy")
    nnc.write("d.npz", before + b"x.nqy" + after)
    source = nnc.write("m.nn", "input x: ff(2)\noutput y = relu(x)")
    assert "missing or damaged" in nnc.error("run", source, "--device=cpu", "--input", "d.npz")
