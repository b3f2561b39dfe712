#!/bin/sh
# Compiles each kernel here. The results are committed, so that building Maar needs no glslang.
set -eu
cd "$(dirname "$0")"
for source in *.comp; do
    name=${source%.comp}
    glslangValidator --quiet --target-env vulkan1.1 -g0 --source-entrypoint main -e "$name" \
        -o "$name.spv" "$source"
done
