"""The onnx package's backend cases: all on the interpreter, and a sample on the back ends."""

import contextlib

import onnx
import onnx_suite
import pytest
from onnx_suite import DISPUTED, RANDOM, Refused, check_case

SHARES = 8  # so that several workers can take part
SAMPLE = [
    "test_argmax_negative_axis_keepdims_random_select_last_index",
    "test_attention_3d_gqa_with_past_and_present",
    "test_attention_4d_diff_heads_mask4d_padded_kv",
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_convtranspose_group_2_image_3",
    "test_gather_negative_indices",
    "test_gridsample_bicubic",
    "test_layer_normalization_3d_axis1_epsilon",
    "test_lstm_with_peepholes",
    "test_matmul_bcast",
    "test_maxpool_with_argmax_2d_precomputed_strides",
    "test_pow_types_int64_float32",
    "test_qlinearconv",
    "test_reduce_max_bool_inputs",
    "test_reflect_pad",
    "test_resize_downsample_sizes_cubic_antialias",
    "test_roialign_aligned_true",
    "test_rotary_embedding_with_interleaved_rotary_dim",
    "test_scatternd",
    "test_split_zero_size_splits_opset18",
    "test_Conv2d_depthwise_with_multiplier",
]


def test_the_core_is_whole():
    release = onnx.__version__.rpartition(".")[0]
    assert len(onnx_suite.core_cases()) == {"1.21": 759, "1.23": 793}[release]


@pytest.mark.parametrize("share", range(SHARES))
def test_the_core_passes_and_the_rest_is_right_or_refused(nnc, share):
    for case in onnx_suite.numeric_cases()[share::SHARES]:
        print(case.name)
        if case.name in RANDOM | DISPUTED:
            expectation = pytest.raises(Refused)
        else:
            expectation = contextlib.suppress(*[] if case.must_pass else [Refused])
        with expectation:
            check_case(nnc, case, "interpreter")


@pytest.mark.parametrize("name", SAMPLE)
def test_on_the_back_ends(nnc, device, name):
    (case,) = [case for case in onnx_suite.numeric_cases() if case.name == name]
    check_case(nnc, case, device)


@pytest.mark.parametrize("network", onnx_suite.networks(), ids=lambda network: network.name)
def test_whole_networks_import(nnc, network):
    assert "[1, 1000" in nnc("check", network.path).stdout
