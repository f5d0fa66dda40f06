"""Data files as people save them give the clean file's numbers, or a message with the cause."""

import io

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
    def read(contents, pick="", name="data.csv", width=3, status=0):
        (nnc.folder / name).write_bytes(contents.encode() if type(contents) is str else contents)
        arguments = ["--device", "cpu", "--input", f"x={name}{pick}", "--output", "y.npy"]
        done = nnc("run", libraries[width], *arguments, status=status)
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
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.replace("a", "größe").encode("cp1252"),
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
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,\n\n"),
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
    "text, warning",
    [
        ("x,y,z\n" + CLEAN, "data.csv:2: this is taken for the header"),
        ("0,1,2\n" + ROWS, "data.csv:1: this row counts 0, 1, … and is read as data"),
    ],
)
def test_a_guess_about_the_header_gets_a_warning(nnc, libraries, text, warning):
    assert warning in nnc("run", libraries[3], "--input", nnc.write("data.csv", text)).stderr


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
def test_npz_gives_the_named_or_picked_array(read, save):
    archive = saved(save, other=-TABLE, x=TABLE)
    np.testing.assert_array_equal(read(archive, name="d.npz"), TABLE)
    np.testing.assert_array_equal(read(archive, ":other", name="d.npz"), -TABLE)
    assert "it holds other, x" in read(archive, ":z", name="d.npz", status=1)
    damaged = bytearray(archive)
    damaged[120] ^= 1
    assert "damaged" in read(bytes(damaged), ":other", name="d.npz", status=1)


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
