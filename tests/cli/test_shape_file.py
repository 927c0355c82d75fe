"""Files of shapes, as people and spreadsheets save them."""

from pathlib import Path

import pytest

from ape.cli import shape_file
from ape.cli.data import Size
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


def test_deepbench():
    shapes = shape_file.read(Path(__file__).parents[2] / "benchmarks" / "deepbench.csv")
    assert (len(shapes), shapes[0]) == (78, (Size(16, 1760, 1760), "NN"))
