def test_the_example_plugin_conforms_under_sanitizers(maar):
    flags = maar.cli("config", "--cflags").stdout.split()
    flags += ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    source = maar.repo / "examples/c-plugin/plugin.c"
    maar.command("cc", *flags, "-shared", "-fPIC", "-pthread", source, "-o", "c.so")
    env = {
        "LD_PRELOAD": maar.command("cc", "-print-file-name=libasan.so").stdout.strip(),
        # The suite asks for more memory than there is, and ends with memory live.
        "ASAN_OPTIONS": "allocator_may_return_null=1:detect_leaks=0",
    }
    assert " 0 failed" in maar.cli("conform", "./c.so", env=env).stdout
