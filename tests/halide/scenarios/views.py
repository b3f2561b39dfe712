"""NumPy's views and Halide's crops, as inputs and outputs."""

import halide as hl
import numpy as np
from support import TARGET, counting, cropped, fetch, numbers, only_on_device, same, scale, scaled

VIEWS = {
    "whole": lambda a: a,
    "padded": lambda a: a[3:17, 1:22],
    "stepped": lambda a: a[::3, 1::2],
    "transposed": lambda a: a[2:9].T,
    "one channel": lambda a: a.reshape(20, 9, 3)[..., 2],
    "one column": lambda a: a[:, 5:6],
    "rows flipped": lambda a: a[::-1],
    "columns flipped": lambda a: a[:, ::-1],
    "flipped, stepped and transposed": lambda a: a[15:2:-2, ::-5].T,
}
TYPES = [(hl.UInt(8), np.uint8), (hl.Int(32), np.int32)]


def any_view_is_right_as_an_input():
    broadcast = {
        "broadcast rows": lambda a: np.lib.stride_tricks.as_strided(a, None, (0, a.itemsize)),
        "broadcast columns": lambda a: np.lib.stride_tricks.as_strided(a, None, (a.itemsize, 0)),
        "sliding window": lambda a: np.lib.stride_tricks.as_strided(a, None, [a.itemsize] * 2),
    }
    for kind, dtype in TYPES:
        for name, pick in (VIEWS | broadcast).items():
            view = pick(numbers(20, 27, dtype=dtype))
            same(scale(kind).of(view), scaled(view), name)


def any_view_is_right_as_an_output_and_the_bytes_between_stay_untouched():
    for kind, dtype in TYPES:
        for name, pick in VIEWS.items():
            canvas, want = np.zeros((20, 27), dtype), np.full((20, 27), 41, dtype)
            data = numbers(*pick(canvas).shape, dtype=dtype)
            result = scale(kind)(data, hl.Buffer(pick(canvas)))
            # A download that wrote back the gaps as they were at the launch would undo this.
            canvas[...] = 41
            pick(want)[...] = scaled(data)
            assert result.copy_to_host() == 0
            same(canvas, want, name)


def interleaved_pixels_leave_their_alpha_alone():
    image, canvas = numbers(13, 11, 4, dtype=np.uint8), np.full((13, 11, 4), 255, np.uint8)
    fetch(scale(hl.UInt(8), 3)(image[..., 2::-1], hl.Buffer(canvas[..., :3])))
    same(canvas[..., :3], scaled(image[..., 2::-1]))
    same(canvas[..., 3], 255)


def any_byte_size_stays_between_its_neighbours():
    for size in 1, 2, 3, 5, 7, 1021:
        data, canvas = numbers(1, size, dtype=np.uint8), np.full((1, size + 6), 9, np.uint8)
        fetch(scale(hl.UInt(8))(data, hl.Buffer(canvas[:, 3:-3])))
        same(canvas, np.pad(scaled(data), [(0, 0), (3, 3)], constant_values=9))


def an_empty_batch_does_nothing():
    data, canvas = numbers(4, 6), np.full((4, 6), -1, np.int32)
    with counting() as counted:
        for empty in np.s_[:0], np.s_[:, :0], np.s_[:0, :0]:
            assert scale()(data[empty], hl.Buffer(canvas[empty])).copy_to_host() == 0
    assert counted["dispatches"] == 0
    same(canvas, -1)
    same(scale().of(data), scaled(data))


def a_crop_may_start_at_any_byte():
    for kind, dtype in TYPES:
        data = numbers(2, 100, dtype=dtype)
        whole = only_on_device(data)
        for start in 0, 1, 2, 3, 15, 16, 17, 70:
            got = scale(kind).of(cropped(whole, 0, start, 30))
            same(got, scaled(data[:, start : start + 30]), start)


def crops_and_slices_nest_and_outlive_their_parents():
    data = numbers(5, 30, 40)
    family = [only_on_device(data)]
    family.append(cropped(family[-1], [(3, 33), (1, 25), (1, 4)]))
    family.append(family[-1].sliced(2, 3))
    inner = cropped(family[-1], [(9, 11), (6, 7)])
    for _ in range(2):
        same(scale().of(inner), scaled(data[3, 6:13, 9:20]))
        family.clear()


def a_crop_of_a_flipped_buffer_is_right():
    data = numbers(12, 15)
    want, flipped = data[::-1, ::-1].copy(), hl.Buffer(data[::-1, ::-1])
    assert flipped.copy_to_device(TARGET) == 0
    data[...] = 0
    same(scale().of(cropped(flipped, [(2, 9), (5, 4)])), scaled(want[5:9, 2:11]))


def writes_through_overlapping_crops_land_in_order():
    want = numbers(8, 40, dtype=np.uint8)
    whole = only_on_device(want)
    for start in 1, 9, 20, 3:
        scale(hl.UInt(8))(cropped(whole, 0, start, 13), cropped(whole, 0, start, 13))
        want[:, start : start + 13] = scaled(want[:, start : start + 13])
    same(fetch(whole), want)


def a_dense_buffer_is_one_region_whatever_the_order_of_its_dimensions():
    batch = hl.Buffer(hl.Int(32), [32, 24, 3, 1], [3, 2, 0, 1])
    host = np.asarray(batch)
    host[...] = want = numbers(*host.shape)
    batch.set_host_dirty()
    with counting() as counted:
        assert batch.copy_to_device(TARGET) == 0 and batch.device_sync() == 0
    assert counted["uploaded_bytes"] == host.nbytes and counted["copy_regions"] <= 1
    host[...] = 0
    same(scale().of(batch.sliced(3, 0).sliced(2, 1)), scaled(want[0, 1]))
