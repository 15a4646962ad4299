import gzip
import io
import json
import tarfile

import pytest

from pyg_ext.io import read_text_graphs, text_files
from pyg_ext.transforms import ToLeviGraph
from tests.shared_data import shared_path

AMR = """# A header, with no graph

# ::id one ::date 2020 ::preferred
# ::snt Zoë wants to go.
(w / want-01 :ARG0 (p / person :wiki "Zoë" :name (n / name :op1 "Zoë"))
   :ARG1 (g / go-02 :ARG0 p))
# ::tok I .
(i / i)
"""
XML = """<?xml version="1.0" encoding="utf-8"?>
<benchmark><entries>
<entry category="Airport" eid="Id1">
  <originaltripleset><otriple>a | b | c</otriple></originaltripleset>
  <modifiedtripleset>
    <mtriple>Ícolo_Airport | cityServed | Abilene,_Texas</mtriple>
    <mtriple>Ícolo_Airport | cityServed | "A &amp; B"(town)</mtriple>
  </modifiedtripleset>
  <lex>It serves Abilene.</lex>
  <lex>It serves
     A &amp; B.</lex>
</entry>
</entries></benchmark>
"""


def conllu(*words, sent_id="s1", text="Im Haus"):
    rows = [f"{id}\t{form}\t_\t_\t_\t_\t{head}\t{relation}\t_\t_\n" for id, form, head, relation in words]
    return f"# sent_id = {sent_id}\n# text = {text}\n{''.join(rows)}\n"


TREE = conllu(
    ("1-2", "Im", "_", "_"),
    (1, "In", 3, "case"),
    (2, "dem", 3, "det:art"),
    ("2.1", "ist", "_", "_"),
    (3, "großen  Haus", 0, "root"),
)
JSON_LINES = '{"id": 7, "triples": [["Zoë_Smith", "birthYear", 1990]], "text": ["One.", "Two."]}\n'
SAMPLES = {"amr": AMR, "xml": XML, "conllu": TREE, "jsonl": JSON_LINES}


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.txt", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_text_graphs(tmp_path / name, **options)

    return read


def edges(graph):
    return list(zip(graph.edge_index[0].tolist(), graph.edge_text, graph.edge_index[1].tolist(), strict=True))


def content(graphs):
    return [(graph.node_text, edges(graph), graph.references) for graph in graphs]


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def test_amr_keeps_each_graphs_sentence_and_drops_wiki(read):
    first, second = graphs = read(AMR)
    wanting = [(0, ":ARG0", 1), (1, ":name", 2), (2, ":op1", 3), (0, ":ARG1", 4), (4, ":ARG0", 1)]
    assert content(graphs) == [
        (["want", "person", "name", "Zoë", "go"], wanting, ["Zoë wants to go."]),
        (["i"], [], ["I ."]),
    ]
    assert (first.name, first.kind, second.name) == ("one", "amr", "") and second.origin.endswith("data.txt, line 8")


@pytest.mark.parametrize(
    ("amr", "nodes", "expected"),
    [
        ("(a / and :op1 (b / boy) :op2 (c / boy))", ["and", "boy", "boy"], [(0, ":op1", 1), (0, ":op2", 2)]),
        ("(a / and :op1 (n / name) :op2 (n / name))", ["and", "name"], [(0, ":op1", 1), (0, ":op2", 1)]),
        ("(s / see-01 :ARG0 i :ARG1 (i / i :mod s))", ["see", "i"], [(0, ":ARG0", 1), (0, ":ARG1", 1), (1, ":mod", 0)]),
        (
            "(b / box :ARG0-of (m / metastasize-101) :consist-of (w / wood))",
            ["box", "metastasize", "wood"],
            [(0, ":ARG0-of", 1), (0, ":consist-of", 2)],
        ),
        (
            '(r / room :mod "IL-10" :polarity - :mode - :wiki - :value "r" :time "12:00 (a / \\"b\\"")',
            ["room", "IL-10", "-", "-", "r", '12:00 (a / "b"'],
            [(0, ":mod", 1), (0, ":polarity", 2), (0, ":mode", 3), (0, ":value", 4), (0, ":time", 5)],
        ),
        (
            '(g / go-02~e.3 :ARG0~e.1 g~e.2 :op1 "pro bono"~e.27,28)',
            ["go", "pro bono"],
            [(0, ":ARG0", 0), (0, ":op1", 1)],
        ),
    ],
)
def test_amr_structure(read, amr, nodes, expected):
    assert content(read(amr)) == content(read(json.dumps({"amr": amr}))) == [(nodes, expected, [])]


def test_conllu_skips_multiword_tokens_and_empty_nodes(read):
    assert content(read(TREE)) == [(["In", "dem", "großen  Haus"], [(2, "case", 0), (2, "det:art", 1)], ["Im Haus"])]


def test_webnlg_has_a_node_per_entity_and_an_edge_per_triple(read):
    [graph] = read(XML)
    assert graph.node_text == ["Ícolo Airport", "Abilene, Texas", "A & B(town)"]
    assert edges(graph) == [(0, "city Served", 1), (0, "city Served", 2)]
    assert (graph.references, graph.category) == (["It serves Abilene.", "It serves A & B."], "Airport")


def test_json_lines_take_three_spellings_of_a_triple(read):
    assert content(read(JSON_LINES)) == [(["Zoë Smith", "1990"], [(0, "birth Year", 1)], ["One.", "Two."])]
    triples = [["a_b", "r", "c"], "a b | r | c", {"subject": "c", "predicate": "r", "object": "c"}]
    [graph] = read(json.dumps({"triples": triples}))
    assert graph.node_text == ["a b", "c", "a b"]  # compared before cleaning
    assert edges(graph) == [(0, "r", 1), (2, "r", 1), (1, "r", 1)]


@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: f"\n\n{text.rstrip()}".encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: archive({"./a/README.md": b"(c) us", "./a/._b": b"\0\5", "./a/b": text.encode()}),
    ],
    ids=["windows", "utf-16", "blank lines", "gz", "tar.gz"],
)
def test_how_a_file_was_saved_does_not_matter(read, sample, save):
    assert content(read(save(sample))) == content(read(sample))


def test_a_folder_is_read_in_sorted_order_and_other_files_are_named(tmp_path):
    (tmp_path / "a").mkdir()
    for name, text in {"b.txt": "(b / boy)", "a/z.txt": "(z / zoo)", "notes.txt": "Made in 2020"}.items():
        (tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match=r"Skipped 1 file.*notes\.txt"):
        assert [graph.node_text for graph in read_text_graphs(tmp_path)] == [["zoo"], ["boy"]]


def test_targets_are_paired_by_line_or_by_sent_id(read, tmp_path):
    def trees(*names):
        return "".join(conllu((1, "x", 0, "root"), sent_id=name, text=f"Satz {name}") for name in names)

    def references(targets):
        (tmp_path / "de").write_text(targets)
        return [graph.references for graph in read(trees("a", "b"), targets=tmp_path / "de")]

    assert references("(Eins)\nZwei\n\n") == [["(Eins)"], ["Zwei"]]
    assert references(trees("c", "b", "a")) == [["Satz a"], ["Satz b"]]
    for targets, message in [
        ("Eins\n", "1 sentences for 2 graphs"),
        ("\nZwei\n", "de, line 1: the sentence is empty"),
        (trees("a", "c"), "line 5: .* no sentence with the sent_id 'b'"),
        (trees("a", "b", "b"), "de, line 9: each target needs"),
    ]:
        with pytest.raises(ValueError, match=message):
            references(targets)


LAUGHS = '<?xml version="1.0"?>\n<!DOCTYPE b [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]>\n<b>&b;</b>'
MALFORMED = {
    "line 3: the graph lacks 1 closing": "(a / a)\n\n(b / b\n :mod (c / c)\n\n# ::snt Next\n(d / d)",
    "line 1: unexpected '\\)'": "(a / a))",
    "line 2: expected a graph": "(a / a)\n:mod (b / b)",
    "line 2: this is not PENMAN": "(a / a\n :mod (b / / b))",
    "line 1: the role :mod of a has no value": "(a / a :mod)",
    "line 1: the node .* has no concept": "(a / a :mod (b))",
    "line 1: the variable a is both": "(a / and :op1 (a / apple))",
    "line 1: this sentence has no graph": "# ::snt One\n\n# ::snt Two\n(a / a)",
    "line 1: the graph is nested more than 100": "(a / a :b " * 5000,
    "line 1: the graph has 2,001 nodes": "(a / a" + " :b 1" * 1000 + ")",
    "line 1: the record has more than 1,000,000": f'(a / a :b "{"x" * 10**6}")',
    "line 2: this is not UTF-8": "(a / a)\n(b / café)".encode("latin-1"),
    "line 5: expected 10 columns": TREE.replace("dem\t", "dem "),
    "line 3: expected word 1, not 2": conllu((2, "a", 0, "root")),
    "line 3: the word needs a form, a head": conllu((1, "a", "_", "_")),
    "line 4: the head is 9": conllu((1, "a", 0, "root"), (2, "b", 9, "dep")),
    "line 3: this word's heads lead back": conllu((1, "a", 2, "dep"), (2, "b", 1, "dep")),
    "line 6: a triple needs": XML.replace("cityServed | Ab", "Ab"),
    "line 3: the record has no triples": XML.replace("mtriple>", "otriple>"),
    "line 7: this is not valid XML": XML.replace("&amp;", "&"),
    "line 2: XML entities are not expanded": LAUGHS,
    "line 1: XML entities are not expanded": '<!DOCTYPE b SYSTEM "b.dtd"><b>&unknown;</b>',
    "line 1: elements are nested": "<a>" * 5000,
    "line 2: expected one whole JSON object": JSON_LINES + '{"triples": [\n',
    "line 1: expected one JSON object": f"[{JSON_LINES.strip()}]",
    "line 1: the record is nested too deeply": '{"triples": ' + "[" * 200_000,
    "line 1: the record needs either": '{"tripels": []}',
    "line 1: a triple must be": '{"triples": [["a", null, "b"]]}',
    "line 1: 'text' must be a string": '{"amr": "(a / a)", "text": 5}',
    "line 1: a .u escape": '{"triples": [["a", "b", "\\ud800"]]}',
    "line 2: the graph lacks": JSON_LINES + '{"amr": "\\n\\n(a / a"}',
    "does not begin like AMR": "smiles,y\nCCO,1\n",
    "holds no graphs": "",
    "is damaged or incomplete": gzip.compress(AMR.encode())[:-20],
}


@pytest.mark.parametrize("message", MALFORMED)
def test_a_malformed_record_is_reported_with_its_file_and_line(read, message):
    with pytest.raises(ValueError, match=rf"data\.txt,? {message}"):
        read(MALFORMED[message])


def test_an_error_in_an_archive_names_the_member(read):
    with pytest.raises(ValueError, match=r"data\.txt/dev/b\.txt, line 1"):
        read(archive({"dev/a.txt": b"(a / a)", "dev/b.txt": b"(b / b"}))


def test_a_file_that_unpacks_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_BYTES", 2**20)
    with pytest.raises(ValueError, match="more than 1 MiB"):
        read(gzip.compress(b" " * 2**22))


@pytest.mark.parametrize(
    ("path", "counts"),
    [
        ("little_prince", (1562, 1562, 22_657, 22_444)),
        ("massive_amr", (1685, 1685, 21_767, 20_316)),
        ("qald9_amr/qald-9-amr-train.txt", (408, 408, 6481, 6120)),
        ("webnlg2017/train.tar.gz", (6940, 18_102, 47_840, 40_916)),
        ("webnlg2017/test.tar.gz", (1862, 4928, 12_612, 10_756)),
        ("ud_pud/en_pud-ud-test.conllu.gz", (1000, 1000, 2 * 21_180 - 1000, 2 * 20_180)),
    ],
)
def test_real_corpora_have_the_known_graphs_sentences_nodes_and_edges(path, counts):
    graphs = [ToLeviGraph()(graph) for graph in read_text_graphs(shared_path("data", "text", path))]
    sizes = [(1, len(graph.references), graph.num_nodes, int((graph.edge_type == 0).sum())) for graph in graphs]
    assert tuple(map(sum, zip(*sizes, strict=True))) == counts
