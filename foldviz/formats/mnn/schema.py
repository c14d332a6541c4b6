"""The parts of MNN's FlatBuffers schema that foldviz reads. MNN's own dump to JSON keeps only six decimals."""

from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

# Operators are numbered in runs.
_RUNS = {
    0: "AbsVal QuantizedAdd ArgMax AsString InstanceNorm BatchToSpaceND Copy BinaryOp Bnll Cast Concat Const "
    "Convolution ConvolutionDepthwise Crop CropAndResize ImageProcess Deconvolution DeconvolutionDepthwise "
    "Dequantize DetectionOutput Dropout Eltwise ELU Unique Exp ExpandDims Fill Flatten Im2Col Gather GatherV2 "
    "Im2Seq InnerProduct Input Interp Log LRN LSTM MatMul MoE NonMaxSuppression NonMaxSuppressionV2 Normalize "
    "Pack Padding Permute Pooling Power PReLU PriorBox Proposal QuantizedAvgPool QuantizedBiasAdd "
    "QuantizedConcat QuantizedDepthwiseConv2D QuantizedLogistic RasterAndInterpolate QuantizedMaxPool Texture "
    "RasterDiff QuantizedReshape QuantizedSoftmax QuantizeMaxMin QuantizeV2 Range Rank ReduceJoin Reduction "
    "ReLU ReLU6 RequantizationRange Requantize Reshape Resize RNN ROIPooling Scale Selu Seq2Out Shape Sigmoid "
    "Size Slice SliceTf Softmax SpaceToBatchND SpatialProduct Col2Im Segment Squeeze StridedSlice CastLike "
    "StringSplit StringToNumber TanH TfQuantizedConv2D Threshold Tile TopKV2 Transpose UnaryOp Unpack Where "
    "Moments RNNSequenceGRU BatchMatMul Unsqueeze CosineSimilarity DepthToSpace SpaceToDepth ReverseSequence "
    "Pooling3D Convolution3D MatrixBandPart GatherND DetectionPostProcess UnravelIndex ScatterNd OneHot "
    "BroadcastTo Dilation2D Interp3D",
    128: "Raster ConvertTensor ArgMin LinSpace RandomUniform TensorArray TensorArraySize TensorArrayRead "
    "TensorArrayWrite TensorArrayGather TensorArrayScatter TensorArraySplit TensorArrayConcat LSTMBlockCell "
    "Reverse ROIAlign RandomNormal TensorArrayInsert TensorArrayErase EyeLike CumSum Det CumProd "
    "ScatterElements GatherElements Svd Histogram DynamicQuant Stft",
    256: "Plugin Select ZerosLike Broastcast SetDiff1D ReluGrad Identity PoolGrad SoftmaxGrad Conv2DBackPropFilter "
    "TrainableParam BatchNorm ConvTranspose3D ZeroGrad",
    299: "Attention FmhaV2 Fmhca SeqLen2Spatial SplitGeLU GroupNorm LinearAttention RoPE FusedLinear GatedRMSNorm",
    512: "Extra ConvInt8 Int8ToFloat DepthwiseConvInt8",
    517: "FloatToInt8 EltwiseInt8",
    600: "While If",
    603: "LayerNorm GridSample",
}
KINDS = {start + index: kind for start, kinds in _RUNS.items() for index, kind in enumerate(kinds.split())}
_SCALARS = {"i4": number_types.Int32Flags, "i1": number_types.Int8Flags, "f4": number_types.Float32Flags}

# A table's fields in order, as name:type=default. An int32 needs no type, and _ is a field that is not read.
_TABLES = {
    "Net": "_ _ _ oplists:[Op] outputName:[str] _ _ tensorName:[str]",
    "Op": "inputIndexes:[i4] _ main:Table name:str outputIndexes:[i4] type defaultFormat:i1=1",
    "Input": "dims:[i4] dtype=1 dformat:i1=2",
    "Blob": "dims:[i4] dataFormat:i1 dataType=1 uint8s:[u1] int8s:[i1] int32s:[i4] int64s:[i8] float32s:[f4] _ "
    "external:[i8]",
    "Convolution": "common:Common weight:[f4] bias:[f4] quanParameter:Quantised symmetricQuan:Symmetric _ "
    "external:[i8]",
    "Common": "padX padY kernelX=1 kernelY=1 strideX=1 strideY=1 dilateX=1 dilateY=1 padMode:i1 group=1 outputCount "
    "inputCount relu:i1 relu6:i1 pads:[i4] outPads:[i4]",
    "Quantised": "buffer:[u1] alpha:[f4] type _ _ _ _ _ aMin _ _ shapeInt32:i1",
    "Symmetric": "int8Weight:[i1]",
    "InnerProduct": "outputCount _ _ weight:[f4] bias:[f4]",
    "Pooling": "padX padY isGlobal:i1 kernelX kernelY strideX strideY type:i1 padMode:i1 _ ceilModel:i1=1 pads:[i4] "
    "countType:i1",
    "Pooling3D": "_ _ _ type:i1 _ isGlobal:i1",
    "Interp": "widthScale:f4 heightScale:f4 outputWidth outputHeight resizeType alignCorners:i1 halfPixelCenters:i1 "
    "_ _ cubicCoeffA:f4=-0.75 ctm:i1",
    "BinaryOp": "opType _ activationType",
    "UnaryOp": "opType",
    "Eltwise": "type:i1 coeff:[f4]",
    "ReLU": "slope:f4",
    "ReLU6": "minValue:f4 maxValue:f4=6",
    "PReLU": "_ slope:[f4]",
    "ELU": "alpha:f4",
    "Scale": "_ scaleData:[f4] biasData:[f4]",
    "LayerNorm": "axis:[i4] epsilon:f4 gamma:[f4] beta:[f4] group=1 external:[i8] useRMSNorm:i1",
    "MatMul": "_ transposeA:i1 transposeB:i1",
    "BatchMatMul": "transposeA:i1 transposeB:i1",
    "Reduction": "operation:i1 dim:[i4] _ keepDims:i1",
    "ConvertTensor": "source:i1 dest:i1",
    "Reshape": "dims:[i4] dimType:i1",
    "Permute": "dims:[i4]",
    "Flatten": "axis endAxis",
    "Axis": "axis",
    "Slice": "axis slicePoints:[i4] sourceType:i1",
    "StridedSlice": "_ _ beginMask endMask ellipsisMask newAxisMask shrinkAxisMask fromType",
    "Squeeze": "squeezeDims:[i4]",
    "ExpandDims": "_ _ axis",
    "Pack": "_ axis",
    "Cast": "_ dstT",
    "Padding": "mode:i1",
    "DepthToSpace": "blockSize mode:i1",
    "ArgMax": "outMaxVal topK axis",
    "Shape": "hasStart:i1 start hasEnd:i1 end",
}
_SHARED = {
    **dict.fromkeys(("ConvolutionDepthwise", "Deconvolution", "DeconvolutionDepthwise"), "Convolution"),
    **dict.fromkeys(("ConvInt8", "DepthwiseConvInt8"), "Convolution"),
    **dict.fromkeys(("Concat", "Softmax", "Unpack"), "Axis"),
    **{"Const": "Blob", "TrainableParam": "Blob", "Unsqueeze": "Squeeze", "ArgMin": "ArgMax"},
}


def net(content: bytes) -> dict[str, Any]:
    return _fields(Table(content, int.from_bytes(content[:4], "little")), "Net")


def parameters(kind: str, table: Table | None) -> dict[str, Any]:
    """An operator's own fields, with those of its inner tables among them."""
    name = _SHARED.get(kind, kind)
    fields = _fields(table, name) if table and name in _TABLES else {}
    inner = [fields.pop(key) for key in list(fields) if isinstance(fields[key], dict)]
    return fields | {key: value for each in inner for key, value in each.items()}


def _fields(table: Table, name: str) -> dict[str, Any]:
    """Absent numbers have their defaults. Other absent fields are left out."""
    fields = {}
    for index, field in enumerate(_TABLES[name].split()):
        declaration, _, default = field.partition("=")
        key, _, kind = declaration.partition(":")
        offset = table.Offset(4 + 2 * index) if key != "_" else 0
        if key != "_" and (flags := _SCALARS.get(kind or "i4")):
            fields[key] = table.Get(flags, table.Pos + offset) if offset else flags.py_type(default or 0)
        elif offset and kind[1:-1] in ("u1", "i1", "i4", "i8", "f4"):
            fields[key] = np.frombuffer(table.Bytes, kind[1:-1], table.VectorLen(offset), table.Vector(offset))
        elif offset and kind.startswith("["):
            places = range(table.Vector(offset), table.Vector(offset) + 4 * table.VectorLen(offset), 4)
            fields[key] = [_referred(table, place, kind[1:-1]) for place in places]
        elif offset:
            fields[key] = _referred(table, table.Pos + offset, kind)
    return fields


def _referred(table: Table, place: int, kind: str) -> Any:
    if kind == "str":
        return table.String(place).decode(errors="replace")
    inner = Table(table.Bytes, table.Indirect(place))
    return inner if kind == "Table" else _fields(inner, kind)
