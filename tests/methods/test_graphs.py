import json
import lzma
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from shiftbench.datamodules import wordnet
from shiftbench.datamodules.datasets.catalogue import cards
from shiftbench.datamodules.errors import InputError
from shiftbench.methods.deep.uodtn import vectors
from shiftbench.methods.deep.uodtn.gcn import Gcn
from shiftbench.methods.deep.uodtn.graph import Graph, imagenet_rows
from tools.wordnet import derive

TIGER, LION, WHALE, SHEEP, CHIHUAHUA = (
    "n02129604",
    "n02129165",
    "n02064816",
    "n02411705",
    "n02085620",
)


def test_the_shipped_table_is_what_the_script_derives():
    nouns = Path("/usr/share/wordnet/data.noun")
    if not nouns.exists():
        pytest.skip("needs Debian's wordnet-base")
    shipped = lzma.decompress(wordnet.TABLE.read_bytes()).decode()
    assert shipped.splitlines() == derive(nouns.read_text()).splitlines()


def test_the_graph_of_webvision(real):
    classes = json.loads(real("graphs/web_wnids.json").read_text())["webvision_all"]
    lines = real("graphs/wordnet_closure.tsv").read_text().splitlines()[1:]
    theirs = {
        w: (set(h.replace(",", " ").split()), names.replace(",", " ").split())
        for w, h, names in (line.split("\t") for line in lines)
    }
    graph = Graph.around(classes)
    assert len(graph.wnids) == 7460
    assert set(graph.wnids) == wordnet.closure(classes)
    for wnid in graph.wnids:
        synset = wordnet.synsets()[wnid]
        assert (set(synset.hypernyms), synset.lemmas) == theirs[wnid]
    assert len(graph.edges) == sum(len(theirs[wnid][0]) for wnid in graph.wnids)


def test_the_graph_of_i2awa(real):
    classes = list(cards()["i2awa"].wnids.values())
    theirs, their_vectors = Graph.read(real("graphs/animals_graph_all.json"), classes)
    assert their_vectors.shape == (255, 300)
    assert Graph.among(theirs.wnids).edges.tolist() == sorted(theirs.edges.tolist())
    assert len(theirs.edges) == 257
    assert sum(hop.nnz for hop in theirs.hops()) == 3705
    ours = set(Graph.around(classes).wnids)
    # Theirs depends on the order of its expansion, and misses the sea lion and the fox squirrel.
    assert (ours - set(theirs.wnids)) & imagenet_rows().keys() == {"n02077923", "n02356798"}
    assert set(theirs.wnids) < ours


def test_a_text_encoder_puts_like_names_together_and_is_asked_once(monkeypatch):
    nodes = [TIGER, LION, WHALE, "n02065726", "n13743269", "n13744044"]
    found = vectors.from_text_encoder("sentence-transformers/all-MiniLM-L6-v2", nodes)
    unit = F.normalize(torch.tensor(found))
    assert (unit @ unit.T).fill_diagonal_(-1).argmax(1).tolist() == [1, 0, 3, 2, 5, 4]
    monkeypatch.setattr(vectors, "_text_encoder", None)
    assert np.array_equal(
        found, vectors.from_text_encoder("sentence-transformers/all-MiniLM-L6-v2", nodes)
    )


def test_glove_averages_the_pieces_at_each_level(tmp_path):
    text = "\ufeffblue 1 0\r\nwhale 0 1\r\n\r\nsulfur\t4 4\r\nchihuahua 7 7 \r\nother 9 9\r\n"
    (tmp_path / "glove.txt").write_bytes(text.encode())
    assert wordnet.synsets()[WHALE].lemmas == [
        "blue_whale",
        "sulfur_bottom",
        "Balaenoptera_musculus",
    ]
    found = vectors.from_glove(tmp_path / "glove.txt", [WHALE, CHIHUAHUA, SHEEP])
    assert found.tolist() == [[2.25, 2.25], [7, 7], [0, 0]]


@pytest.mark.parametrize("text", ["", "sheep 1 x", "sheep 1 nan", "sheep 1 2\ntiger 1"])
def test_a_bad_glove_file_is_refused(tmp_path, text):
    (tmp_path / "glove.txt").write_text(text)
    with pytest.raises(InputError, match=r"glove\.txt"):
        vectors.from_glove(tmp_path / "glove.txt", [SHEEP, TIGER])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": [[0, 2]]}, "edges among them"),
        ({"vectors": [[1], [1, 2]]}, "one length"),
        ({"wnids": ["a", "c"]}, "no node for the classes b"),
        ({"edges": None}, "not a graph file"),
    ],
)
def test_a_bad_graph_file_is_refused(tmp_path, change, message):
    sound = {"wnids": ["a", "b"], "vectors": [[1], [2]], "edges": [[0, 1]]}
    (tmp_path / "g.json").write_text(json.dumps(sound | change))
    with pytest.raises(InputError, match=message):
        Graph.read(tmp_path / "g.json", ["a", "b"])


@pytest.mark.parametrize("propagation", ["neighbours", "dense", "weighted"])
def test_the_sparse_network_equals_its_dense_formula(propagation):
    edges = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [6, 2], [6, 4], [7, 5]])
    step = torch.zeros(8, 8).index_put_(tuple(torch.tensor(edges.T)), torch.ones(8))
    distance = torch.full((8, 8), torch.inf)
    for k in reversed(range(8)):
        distance[step.matrix_power(k) > 0] = k
    groups = {
        "neighbours": [torch.eye(8) + step + step.T],
        "dense": [distance.isfinite()],
        "weighted": [*(distance == k for k in range(4)), (distance >= 4) & distance.isfinite()],
    }[propagation]

    torch.manual_seed(0)
    x, wanted = torch.randn(8, 3), [6, 0, 5]
    gcn = Gcn(Graph(tuple("abcdefgh"), edges), x, wanted, 4, propagation, hidden=5).eval()
    for parameter in gcn.parameters():
        torch.nn.init.normal_(parameter)

    def layer(x, module, matrices):
        averages = [m.float() / m.sum(1, keepdim=True).clamp(min=1) for m in matrices]
        terms = zip(module.attention.softmax(0), averages, strict=True)
        return sum(share * a @ (x @ module.weight + module.bias) for share, a in terms)

    hidden = F.leaky_relu(layer(F.normalize(x), gcn.layers[1], [g.T for g in groups]), 0.2)
    rows = layer(hidden, gcn.layers[4], groups)[wanted]
    torch.testing.assert_close(gcn(), rows if propagation == "neighbours" else F.normalize(rows))
