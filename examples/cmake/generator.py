"""An ordinary Halide generator, which knows nothing of Maar."""

import halide as hl


@hl.generator(name="square")
class Square:
    output = hl.OutputBuffer(hl.Int(32), 1)

    def generate(self) -> None:
        x = hl.Var("x")
        self.output[x] = x * x
        self.output.gpu_tile(x, hl.Var("block"), hl.Var("thread"), 64, hl.TailStrategy.GuardWithIf)


if __name__ == "__main__":
    hl.main()
