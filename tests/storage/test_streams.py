import numpy as np
import pytest
from scipy.stats import chisquare

from constgnn_storage.graph import streams

SEEDS = np.arange(60_000, dtype=np.uint64)


def words(label=0):
    return streams.substreams(SEEDS, np.arange(len(SEEDS)), label)


def test_words_are_splitmix64():
    assert [streams.word(np.uint64(0), i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_the_id_hash_is_stable():
    assert streams.hash_ids([b""]).tobytes().hex() == "e4a6a0577479b2b4"


@pytest.mark.parametrize("bound", [2, 7, 1000])
def test_consecutive_seeds_give_uniform_indices(bound):
    assert chisquare(np.bincount(streams.each_below(words(), np.full(len(SEEDS), bound)))).pvalue > 1e-3


def test_indices_are_unbiased_where_scaling_alone_would_favour_a_third_of_them():
    indices = streams.each_below(words(), np.full(len(SEEDS), 3 << 30))
    assert chisquare(np.bincount(indices % 3)).pvalue > 1e-3


def test_streams_of_one_seed_are_independent():
    first, second = (streams.each_below(words(label), np.full(len(SEEDS), 8)) for label in (1, 2))
    assert chisquare(np.bincount(8 * first + second)).pvalue > 1e-3
