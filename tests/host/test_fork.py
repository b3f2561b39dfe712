"""A fork while another thread is inside Maar."""

import pytest

STUCK = """
    #include <unistd.h>
    static int stuck(void) { return write(99, "", 1) + pause(); }
"""
# The parent's thread stays in its copy for ever, with all the locks that lead there.
FORK = """
    import signal
    reader, writer = os.pipe()
    os.dup2(writer, 99)
    threading.Thread(target=read).start()
    os.read(reader, 1)
    if os.fork() == 0:
        signal.alarm(20)
        try:
            read()
        except hl.HalideError as error:
            print(error, flush=True)
        os._exit(0)
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
READS = {
    "a pipeline, under Halide's lock": """
    source.set(hl.Buffer(np.zeros(32, np.int32)))
    def read():
        plus_one.realize([32], TARGET)
    """,
    "a buffer, under Maar's": """
    import ctypes as c
    from maar._library import library
    host, interface = c.c_int(), library().halide_vulkan_device_interface
    interface.restype = c.POINTER(c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p))
    device_dirty, int32 = 2, 0x1_2000
    buffer = (c.c_uint64 * 7)(0, 0, c.addressof(host), 0, int32)
    assert library().halide_vulkan_device_malloc(None, buffer) == 0
    buffer[3] = device_dirty
    free, copy_to_host = interface()[1], interface()[4]
    def read():
        assert copy_to_host(None, buffer) != 0
        assert (free(None, buffer), buffer[0]) == (0, 0)
    """,
}


@pytest.mark.parametrize("what", READS)
def test_a_child_gets_an_error_and_never_waits_for_a_lock(maar, pipeline, wrapper, what):
    (maar.scratch / "stuck.h").write_text(STUCK)
    edit = "-DEDIT=table->read = (void *)stuck, table->write = (void *)stuck"
    plugin = wrapper("null", "stuck", "-include", "stuck.h", edit)
    result = maar.python(pipeline(READS[what] + FORK), options=["--plugin", plugin])
    assert "this process was forked" in result.output and "Traceback" not in result.output
