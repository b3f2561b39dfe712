#!/bin/sh
# Compiles each kernel here. The results are committed, so that building Maar needs no glslang.
set -eu
cd "$(dirname "$0")"
for source in *.comp; do
    name=${source%.comp}
    case $name in
    lanes) environment=vulkan1.1 ;;
    overlay) environment=vulkan1.2 ;;
    *) environment=vulkan1.0 ;;
    esac
    glslangValidator --quiet --target-env $environment -g0 --source-entrypoint main -e "$name" \
        -o "$name.spv" "$source"
done
