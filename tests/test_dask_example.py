import numpy as np

import minirt
from examples import dask_classify
from minirt.cli import digits
from tests.systems import needs_dask_cluster


@needs_dask_cluster
def test_a_cluster_gives_each_picture_the_answer_that_one_process_does(tmp_path):
    found = dask_classify.classify_folder(dask_classify.save_demo_digits(tmp_path))
    images = np.rint(255 * digits.held_out_samples()[0]) / 255
    expected = minirt.load(digits.MODEL)(images).argmax(axis=1)
    assert found == {tmp_path / f"{index:03}.png": digit for index, digit in enumerate(expected)}
