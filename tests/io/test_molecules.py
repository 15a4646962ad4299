import gzip
import math
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from pyg_ext.io import from_smiles, read_molecules
from pyg_ext.io.molecules import MoleculeFile
from pyg_ext.io.ogb import import_ogb
from pyg_ext.io.smiles import ATOM_CATEGORIES, BOND_CATEGORIES
from pyg_ext.io.values import decimal_mark, parse_value, spreadsheet_cell
from tests.shared_data import shared_path

CLEAN = "name,smiles,logS\néthanol,CCO,1.5\nbenzene,c1ccccc1,-2.125\nsalt,[Na+].[Cl-],1234.5\n"
SMILES, VALUES = ["CCO", "c1ccccc1", "[Na+].[Cl-]"], [1.5, -2.125, 1234.5]
EUROPEAN = CLEAN.replace(",", ";").replace(".5", ",5").replace(".125", ",125")


@pytest.fixture
def write(tmp_path):
    def to_file(content, name="molecules.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return to_file


def labels(graphs, key="y"):
    return torch.cat([graph[key] for graph in graphs]).squeeze(1).tolist()


@pytest.mark.parametrize("smiles", ["C", "[Na+].[Cl-]", "C/C=C/c1ccccc1", "N[C@@H](C)C(=O)O "])
def test_from_smiles_has_ogbs_coding(smiles):
    graph, expected = from_smiles(smiles), import_ogb("utils").smiles2graph(smiles)
    for ours, theirs in (("x", "node_feat"), ("edge_index", "edge_index"), ("edge_attr", "edge_feat")):
        assert torch.equal(graph[ours], torch.from_numpy(expected[theirs]))


def test_category_counts_are_ogbs():
    features = import_ogb("utils.features")
    assert (features.get_atom_feature_dims(), features.get_bond_feature_dims()) == (
        [*ATOM_CATEGORIES],
        [*BOND_CATEGORIES],
    )


@pytest.mark.parametrize(
    ("smiles", "message"), [("", "not a SMILES"), ("C1CC", "C1CC"), ("CC O", "space"), ("C(C)(C)(C)(C)C", "valence")]
)
def test_bad_smiles_are_explained(smiles, message):
    with pytest.raises(ValueError, match=message):
        from_smiles(smiles)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        EUROPEAN.replace("1234,5", "1.234,5"),
        "sep=;\n" + EUROPEAN,
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("-2", "−2").replace("1.5", "１．５"),
        CLEAN.replace("logS", "Log S"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n,,,,\n"),
        CLEAN.replace("smiles,logS", "SMILES,LOGS"),
        CLEAN.replace("smiles", "Structure"),
        CLEAN.replace("benzene", '"benzene,\n""pure"""'),
        "SMILES and solubility\nExported on Monday, by us\n\n" + CLEAN,
        "Solubility;;\n" + EUROPEAN,
        "# a comment\n" + CLEAN + "# the end",
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")),
        gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_files_as_people_save_them(write, content):
    with warnings.catch_warnings(action="error", category=UserWarning):
        graphs = read_molecules(write(content), ["logS"])
    assert ([graph.smiles for graph in graphs], labels(graphs)) == (SMILES, VALUES)
    assert next(iter(MoleculeFile(write(content)))).cells[0] == "éthanol"


@pytest.mark.parametrize(
    "content", ["C\nCCO\nN", "C methane\nCCO ethyl alcohol\nN\n", "C\t1\nCCO\t2\nN\t3\n", "SMILES\nC\nCCO\nN"]
)
def test_three_smiles_are_three_molecules(write, content):
    assert [graph.smiles for graph in read_molecules(write(content, "a.smi"))] == ["C", "CCO", "N"]


def test_bad_molecules_are_reported_with_their_lines(write):
    file = MoleculeFile(write("C1CC\nCCO\n\nF[Si](F)(F)(F)F\nCCN\n"))
    with pytest.warns(UserWarning) as caught:
        records = list(file)
    assert [(record.line, record.graph is not None) for record in records] == [
        (1, False),
        (2, True),
        (4, False),
        (5, True),
    ]
    assert "line 1" in str(caught[0].message) and "line 4" in str(caught[1].message)


def test_sdf(write):
    blocks = [Chem.MolToMolBlock(Chem.MolFromSmiles(smiles)) for smiles in SMILES]
    records = [f"title{block}>  <logS>  (1)\n{value}\n\n$$$$\n" for block, value in zip(blocks, VALUES, strict=True)]
    broken = records[0].replace("  3  2", "  9  9")
    with pytest.warns(UserWarning, match=f"line {records[0].count(chr(10)) + 1}:"):
        graphs = read_molecules(
            write(gzip.compress("".join([records[0], broken, *records[1:]]).encode()), "a.sdf.gz"), ["logs"]
        )
    assert ([graph.smiles for graph in graphs], labels(graphs)) == (["CCO", "c1ccccc1", "[Cl-].[Na+]"], VALUES)
    with pytest.raises(ValueError, match="line is missing"):
        read_molecules(write("".join(records).replace("$$$$\n", ""), "a.sdf"))


def test_gaps_words_and_bounds(write):
    with pytest.warns(UserWarning, match="2 values of 'a' are bounds"):
        graphs = read_molecules(write("smiles,a,b\nCCO,>10,active\nCCN,n/a,No\nCCC,<= 1e-1,\n"), ["a", "b"])
    torch.testing.assert_close(
        torch.cat([graph.y for graph in graphs]),
        torch.tensor([[10, 1], [math.nan, 0], [0.1, math.nan]]),
        equal_nan=True,
    )
    assert labels(graphs, "y_bound") == [[1, 0], [0, 0], [-1, 0]]


def test_chembl_relations_apply_to_their_own_column_only(write):
    path = write(
        '"Smiles";"Standard Relation";"Standard Value";"Standard Units";"pIC50"\n'
        '"CCO";"\'>\'";"10000";"nM";"5"\n"CCN";"\'=\'";"1.0";"uM";"6"\n"CCC";"";"10";"nM";"8"\n'
    )
    with pytest.warns(UserWarning) as caught:
        graphs = read_molecules(path, ["Standard Value", "pIC50"])
    assert labels(graphs, "y_bound") == [[1, 0], [0, 0], [0, 0]]
    assert "going by 'Standard Relation'" in str(caught[0].message) and "mixes nM, uM" in str(caught[1].message)


def test_other_columns_never_turn_decimals_into_thousands(write):
    dated = "smiles,date,y\nCCO,01.02.2024,5.125\nCCN,03.04.2024,6.250\n"
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert labels(read_molecules(write(dated), ["y"])) == [5.125, 6.25]
    with pytest.warns(UserWarning, match="read as a decimal point"):
        assert labels(read_molecules(write(dated.replace("01.02.2024", '"2,4"')), ["y"])) == [5.125, 6.25]


def test_bad_first_row_is_not_taken_for_the_header(write):
    with pytest.warns(UserWarning, match="line 2"):
        assert [record.cells for record in MoleculeFile(write("id,structure\na,unknown\nb,CCO\n"))] == [
            ["a", "unknown"],
            ["b", "CCO"],
        ]


def test_several_smiles_columns_need_a_choice(write):
    path = write("reactant smiles,product smiles,flag\nCCO,CC=O,N\nCCN,CC=N,N\n")
    with pytest.raises(ValueError, match="'reactant smiles', 'product smiles'"):
        read_molecules(path)
    assert read_molecules(path, smiles_column="Product SMILES")[0].smiles == "CC=O"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,y\n1,2\n", "no column of SMILES"),
        ("smiles,y\n", "no readable molecule"),
        ("smiles,z\nCCO,1\n", "no column 'y'. Its columns are 'smiles', 'z'"),
        ("smiles,y,y\nCCO,1,2\n", "2 columns named 'y'"),
        ("smiles,y\nCCO,1\nCCN,10 nM\n", "line 3, column 'y': '10 nM'"),
        ("smiles,y\nCCO,1\nCCN,inf\n", "line 3, column 'y'"),
        ("smiles,y\nCCO,1\nCCN,1,5\n", "line 3: 3 cells for 2 columns"),
        ('smiles,y\nCCO,1\nCCN,"2\nCCC,3\n', "line 3: a double quote"),
        ("smiles\ty\nCCO\t1,234\n", "decimals or thousands"),
        (b"PK\x03\x04", "save it as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged"),
    ],
)
def test_bad_files_are_explained(write, content, message):
    with pytest.raises(ValueError, match=message) as error:
        read_molecules(write(content), ["y"])
    assert "molecules.csv" in str(error.value)


@given(st.floats(-1e9, 1e9), st.sampled_from(["{:.2f}", "{:,.4f}", "{:.5e}"]), st.booleans())
def test_numbers_in_either_convention(number, pattern, european):
    text = pattern.format(number)
    cell = text.translate(str.maketrans(".,", ",.")) if european else text
    assert parse_value(cell, decimal_mark([cell])) == (float(text.replace(",", "")), 0)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ("+cmd", "'+cmd"),
        ("-2+3", "'-2+3"),
        ("-2.5e-3", "-2.5e-3"),
        ("-2,5", "-2.5"),
        ("a,b", "a,b"),
    ],
)
def test_copied_cells_keep_their_kind(cell, expected):
    assert spreadsheet_cell(cell, ",") == expected


@pytest.mark.filterwarnings("ignore:.*line")
def test_real_file_finds_its_target_and_bad_rows():
    file = MoleculeFile(shared_path("data", "molecules", "csv", "BBBP.csv"))
    records = list(file)
    assert [record.line - 2 for record in records if record.graph is None] == [
        59,
        61,
        391,
        614,
        642,
        *range(645, 650),
        685,
    ]
    assert file.only_target(records) == "p_np"
