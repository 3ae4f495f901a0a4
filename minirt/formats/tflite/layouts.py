"""The facts of TFLite's schema.fbs, version 2.18, that minirt reads. The tests hold them against the `tflite` package.

A table lists its fields in order, as name:type or name:type=default. The type is a code of the `struct` module, text,
a table or a union, and brackets make a vector of it.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

from minirt._kernels import extension

FlatTable: TypeAlias = Any  # of flatbuffer.pyx

# The tables of options that have fields, by their number in the union.
# fmt: off
OPTION_TABLES = {
    1: ("Conv2DOptions", """padding:b stride_w:i stride_h:i fused_activation_function:b dilation_w_factor:i=1
        dilation_h_factor:i=1 quantized_bias_type:b"""),
    2: ("DepthwiseConv2DOptions", """padding:b stride_w:i stride_h:i depth_multiplier:i fused_activation_function:b
        dilation_w_factor:i=1 dilation_h_factor:i=1"""),
    5: ("Pool2DOptions", "padding:b stride_w:i stride_h:i filter_width:i filter_height:i fused_activation_function:b"),
    8: ("FullyConnectedOptions", """fused_activation_function:b weights_format:b keep_num_dims:?
        asymmetric_quantize_inputs:? quantized_bias_type:b"""),
    9: ("SoftmaxOptions", "beta:f"),
    10: ("ConcatenationOptions", "axis:i fused_activation_function:b"),
    11: ("AddOptions", "fused_activation_function:b pot_scale_int16:?=1"),
    12: ("L2NormOptions", "fused_activation_function:b"),
    14: ("LSTMOptions", """fused_activation_function:b cell_clip:f proj_clip:f kernel_type:b
        asymmetric_quantize_inputs:?"""),
    15: ("ResizeBilinearOptions", "unused0:B unused1:B align_corners:? half_pixel_centers:?"),
    17: ("ReshapeOptions", "new_shape:[i]"),
    19: ("SpaceToDepthOptions", "block_size:i"),
    21: ("MulOptions", "fused_activation_function:b"),
    23: ("GatherOptions", "axis:i batch_dims:i"),
    27: ("ReducerOptions", "keep_dims:?"),
    28: ("SubOptions", "fused_activation_function:b pot_scale_int16:?=1"),
    29: ("DivOptions", "fused_activation_function:b"),
    30: ("SqueezeOptions", "squeeze_dims:[i]"),
    31: ("SequenceRNNOptions", "time_major:? fused_activation_function:b asymmetric_quantize_inputs:?"),
    32: ("StridedSliceOptions", "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?"),
    35: ("SplitOptions", "num_splits:i"),
    37: ("CastOptions", "in_data_type:b out_data_type:b"),
    40: ("ArgMaxOptions", "output_type:b"),
    49: ("TransposeConvOptions", "padding:b stride_w:i stride_h:i fused_activation_function:b quantized_bias_type:b"),
    55: ("ShapeOptions", "out_type:b"),
    57: ("ArgMinOptions", "output_type:b"),
    58: ("FakeQuantOptions", "min:f max:f num_bits:i narrow_range:?"),
    59: ("PackOptions", "values_count:i axis:i"),
    61: ("OneHotOptions", "axis:i"),
    64: ("UnpackOptions", "num:i axis:i"),
    71: ("UnidirectionalSequenceLSTMOptions", """fused_activation_function:b cell_clip:f proj_clip:f time_major:?
        asymmetric_quantize_inputs:? diagonal_recurrent_tensors:?"""),
    74: ("ResizeNearestNeighborOptions", "align_corners:? half_pixel_centers:?"),
    75: ("LeakyReluOptions", "alpha:f"),
    77: ("MirrorPadOptions", "mode:b"),
    79: ("SplitVOptions", "num_splits:i"),
    92: ("IfOptions", "then_subgraph_index:i else_subgraph_index:i"),
    93: ("WhileOptions", "cond_subgraph_index:i body_subgraph_index:i"),
    94: ("DepthToSpaceOptions", "block_size:i"),
    101: ("BatchMatMulOptions", "adj_x:? adj_y:? asymmetric_quantize_inputs:?"),
    102: ("CumsumOptions", "exclusive:? reverse:?"),
    103: ("CallOnceOptions", "init_subgraph_index:i"),
    106: ("Conv3DOptions", """padding:b stride_d:i stride_w:i stride_h:i fused_activation_function:b
        dilation_d_factor:i=1 dilation_w_factor:i=1 dilation_h_factor:i=1"""),
    111: ("VarHandleOptions", "container:text shared_name:text"),
    116: ("GeluOptions", "approximate:?"),
}
# fmt: on

LAYOUTS = dict(OPTION_TABLES.values()) | {
    "Model": """version:I operator_codes:[OperatorCode] subgraphs:[SubGraph] description:text buffers:[Buffer]
        metadata_buffer:[i] metadata:[Metadata] signature_defs:[SignatureDef]""",
    "OperatorCode": "deprecated_builtin_code:b custom_code:text version:i=1 builtin_code:i",
    "SubGraph": "tensors:[Tensor] inputs:[i] outputs:[i] operators:[Operator] name:text debug_metadata_index:i=-1",
    "Tensor": """shape:[i] type:b buffer:I name:text quantization:QuantizationParameters is_variable:?
        sparsity:SparsityParameters shape_signature:[i] has_rank:? variant_tensors:[union]""",
    "Operator": """opcode_index:I inputs:[i] outputs:[i] builtin_options_type:B builtin_options:union
        custom_options:[B] custom_options_format:b mutating_variable_inputs:[?] intermediates:[i]
        large_custom_options_offset:Q large_custom_options_size:Q builtin_options2_type:B
        builtin_options2:union debug_metadata_index:i=-1""",
    "Buffer": "data:[B] offset:Q size:Q",
    "Metadata": "name:text buffer:I",
    "SignatureDef": "inputs:[TensorMap] outputs:[TensorMap] signature_key:text unused3:B subgraph_index:I",
    "TensorMap": "name:text tensor_index:I",
    "QuantizationParameters": """min:[f] max:[f] scale:[f] zero_point:[q] details_type:B details:union
        quantized_dimension:i""",
    "SparsityParameters": "traversal_order:[i] block_map:[i] dim_metadata:[DimensionMetadata]",
    "DimensionMetadata": """format:b dense_size:i array_segments_type:B array_segments:union array_indices_type:B
        array_indices:union""",
    "Int32Vector": "values:[i]",
    "Uint16Vector": "values:[H]",
    "Uint8Vector": "values:[B]",
    "StableHLOCompositeOptions": """name:text decomposition_subgraph_index:i composite_attributes:[B]
        composite_attributes_format:b version:i""",
    # From metadata_schema.fbs, up to the last field that is read.
    "ModelMetadata": """name:text description:text version:text subgraph_metadata:[SubGraphMetadata] author:text
        license:text""",
    "SubGraphMetadata": "name:text description:text inputs:[TensorMetadata] outputs:[TensorMetadata]",
    "TensorMetadata": """name:text description:text dimension_names:union content:union process_units:[ProcessUnit]
        stats:union associated_files:[AssociatedFile]""",
    "ProcessUnit": "options_type:B options:union",
    "NormalizationOptions": "mean:[f] std:[f]",
    "AssociatedFile": "name:text description:text type:b",
}


@functools.cache
def fields_of(kind: str) -> dict[str, tuple[int, str, object]]:
    """For each name its slot, its type and its default."""
    described = (field.replace("=", ":").split(":") for field in LAYOUTS.get(kind, "").split())
    types = {"?": bool, "f": float}
    return {name: (slot, code, types.get(code, int)(*usual)) for slot, (name, code, *usual) in enumerate(described)}


def root_table(data: bytes, kind: str, charge: Callable[[int], None]) -> FlatTable:
    native = extension("flatbuffer")
    return native.FlatTable(native.Buffer(data, fields_of, charge), kind)


def numbered(names: str) -> dict[int, str]:
    return dict(enumerate(names.split()))


PADDING_SAME, PADDING_VALID = range(2)
ACTIVATION_NAMES = numbered("NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT")
INDEX_VECTORS = {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"}
TYPE_NAMES = numbered("""
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant
    uint32 uint16 int4 bfloat16
""")
OPERATOR_NAMES = numbered("""
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD
    RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
    GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
    STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW
    STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR
    REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
""")
