"""What the lesson notebooks need beyond the rest of foldviz. The checks of their exercises are in `checks`."""

from foldviz.lessons.batchnorm_files import write_caffe2, write_paddle
from foldviz.lessons.converter import convert
from foldviz.lessons.exercises import Feedback, exercise
from foldviz.lessons.one_channel import OneChannel
from foldviz.lessons.repvgg import repvgg_block
from foldviz.lessons.rewiring import rewire

__all__ = ["Feedback", "OneChannel", "convert", "exercise", "repvgg_block", "rewire", "write_caffe2", "write_paddle"]
