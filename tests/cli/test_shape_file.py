"""Files of shapes, as people and spreadsheets save them."""

from pathlib import Path

import pytest

from ape.cli import shape_file
from ape.measure.data import Size
from tests.support.errors import refused

PLAIN = "m,n,k,layout\n16,1760,32,NT\n3,5,7,\n"


@pytest.fixture
def read(tmp_path):
    def from_contents(contents):
        (tmp_path / "shapes.csv").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return shape_file.read(tmp_path / "shapes.csv")

    return from_contents


@pytest.mark.parametrize(
    "contents",
    [
        PLAIN,
        *(PLAIN.replace(",", delimiter) for delimiter in (";", "\t", " , ")),
        *(PLAIN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,,\n")),
        "\ufeff" + PLAIN.swapcase(),
        ("Größen, 2024;;;\n\n" + PLAIN.replace(",", ";")).encode("cp1252"),
        ',note,K,op,"N",M\n,"a, b",32,nt,1760.0,"16"\n# a comment\n,,7,,5,"3,00"',
        "m,n,k,op\n16,1760,32,NT\nm,n,k,op\n3,5,7",
    ],
)
def test_every_spelling_reads_the_same(contents, read):
    assert read(contents) == [(Size(16, 1760, 32), "NT"), (Size(3, 5, 7), None)]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("", "no row names the columns"),
        ("1,2,3\n", "no row names the columns"),
        ("m,n,k\n", "no shapes"),
        (PLAIN.encode("utf-16"), "UTF-16"),
        ("m,n,k,M\n1,2,3,4", "two columns give `m`"),
        ("m,n,k,trans_a\n1,2,3,true", "`trans_a` is not supported"),
        ("title\nm;n;k\n\n4.000;2;3", "line 4, m is '4.000'"),
        ("m,n,k\n4,096,2,3", "line 2, .*thousands"),
        ("m,n,k\n#REF!,2,3\n1,2,3", "m is '#REF!'"),
        ("m,n,k\n5.48E+03,2,3", "may have rounded"),
        ("m,n,k\n1,2", "k is missing"),
        ("m,n,k\n1,0,2", "at least 1"),
        ("m,n,k\n1,-2,2", "n is '-2'"),
        ("m,n,k,op\n1,2,3,NC", "layout is 'NC'"),
    ],
)
def test_a_refusal_names_its_cause(contents, cause, read):
    with refused(ValueError, f"shapes.csv: .*{cause}"):
        read(contents)


LAYERS = "layer,m,n,k,layout\nfirst,16,1760,32,NT\nsecond,3,5,7,\n"
SHAPES = [(Size(16, 1760, 32), "NT"), (Size(3, 5, 7), None)]


@pytest.mark.parametrize(
    "label",
    [
        *("Total", "TOTALS:", "Subtotal", "Sub-total", "Grand total", "**Total**", "Encoder Total", "Total FLOPs"),
        *("Total (2 layers)", "sum", "Sum of all layers", "Average", "Avg.", "Mean", "Median", "Min", "Maximum"),
    ],
)
def test_a_summary_is_skipped_and_named(label, read, capsys):
    assert read(f"{LAYERS}\n{label},19,1765,39,\nthird,1,2,3,\n") == [*SHAPES, (Size(1, 2, 3), None)]
    output, warning = capsys.readouterr()
    assert (output, warning.count("\n")) == ("", 1)
    assert f"shapes.csv: line 5 is skipped, because {label!r}" in warning


@pytest.mark.parametrize("row", ["Average,9.5,882.5,19.5,", ",19,1765,39,Total", ",Total,1765,39,", "Total,,,,"])
def test_a_summary_may_hold_anything(row, read, capsys):
    assert read(LAYERS + row) == SHAPES
    assert "line 4 is skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", ["total_loss_head", "mean_pool", "loss_total", "mean pool", "global average", "sum.0", "summary", "max-2"]
)
def test_a_layer_is_no_summary(name, read, capsys):
    assert read(f"{LAYERS}{name},1,2,3,") == [*SHAPES, (Size(1, 2, 3), None)]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("label", ["", "Gesamt"])
def test_sums_without_a_known_label_are_named(label, read, capsys):
    assert read(f"{LAYERS}{label},19,1765,39,") == [*SHAPES, (Size(19, 1765, 39), None)]
    assert "line 4 is read as a shape, but holds the sums" in capsys.readouterr().err


@pytest.mark.parametrize("rows", ["1,1,1\n2,2,2\n3,3,3", "1,2,3\n1,2,3"])
def test_a_sweep_is_no_sum(rows, read, capsys):
    assert len(read(f"m,n,k\n{rows}")) == len(rows.split())
    assert capsys.readouterr().err == ""


def test_deepbench(capsys):
    shapes = shape_file.read(Path(__file__).parents[2] / "benchmarks" / "deepbench.csv")
    assert (len(shapes), shapes[0]) == (78, (Size(16, 1760, 1760), "NN"))
    assert capsys.readouterr().err == ""
