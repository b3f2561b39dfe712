//! Intrinsics, and the external functions that TVM's lowering and schedules for CUDA call.

use super::Reader;
use super::graph::{Node, exactly};
use super::statements::Exit;
use super::values::{binary_op, lane};
use crate::Result;
use crate::tvm::expressions::{Binary, Id, Op};
use crate::tvm::ir::{Atomic, Kind, Space, Statement, Type};
use crate::tvm::lower::arity;

fn atomic_op(name: &str) -> Option<Atomic> {
    Some(match name {
        "atomic_add" | "atomicAdd" => Atomic::Add,
        "atomicSub" => Atomic::Subtract,
        "atomicMin" => Atomic::Min,
        "atomicMax" => Atomic::Max,
        "atomicAnd" => Atomic::And,
        "atomicOr" => Atomic::Or,
        "atomicXor" => Atomic::Xor,
        "atomicExch" => Atomic::Exchange,
        "atomicCAS" => Atomic::CompareExchange,
        _ => return None,
    })
}

impl Reader<'_> {
    /// An expression whose value nothing takes.
    pub(super) fn effect(&mut self, node: Node) -> Result<()> {
        if node.kind() != "Call" {
            return Ok(());
        }
        let (name, arguments) = node.call();
        match (name, &arguments[..]) {
            ("tvm_storage_sync", [scope, ..]) => {
                let is_global = scope.text(0) == "global";
                ensure!(!is_global, Unsupported: "has a barrier between workgroups");
                // A warp may be several subgroups, so its barrier is the workgroup's too.
                self.code.push(Statement::Barrier);
                Ok(())
            }
            ("masked_store", &[buffer, value, index, mask]) => {
                self.store([buffer, value], vec![index], Some(mask))
            }
            ("break_loop", _) => self.exit(Exit::Break),
            ("continue_loop", _) => self.exit(Exit::Continue),
            ("thread_return" | "ret", _) => self.exit(Exit::Return),
            ("assume" | "prefetch", _) => Ok(()),
            ("tvm_fill_fragment", _) => self.fill_fragment(exactly(name, &arguments)?),
            ("tvm_load_matrix_sync", _) => self.move_fragment(exactly(name, &arguments)?, false),
            ("tvm_store_matrix_sync", _) => self.move_fragment(exactly(name, &arguments)?, true),
            ("tvm_mma_sync", _) => self.multiply_fragments(exactly(name, &arguments)?),
            _ => match atomic_op(name) {
                Some(op) => self.atomic(op, &arguments).map(drop),
                None if node.ty().is_ok() => self.value(node).map(drop),
                None => bail!(Unsupported: "calls {name}, which Vulkan lacks"),
            },
        }
    }

    pub(super) fn call(&mut self, node: Node) -> Result<Vec<Id>> {
        let ((name, arguments), (ty, lanes)) = (node.call(), self.type_of(node)?);
        if let (Some((op, _)), &[a, b]) = (binary_op(name), &arguments[..]) {
            return self.binary(op, a, b);
        }
        if let Some(op) = atomic_op(name) {
            let old = self.atomic(op, &arguments)?;
            return Ok(vec![self.kernel.expressions.cast(old, ty)]);
        }
        match (name, &arguments[..]) {
            ("likely" | "tvm_thread_invariant" | "ignore_loop_partition", &[a]) => self.value(a),
            ("bitwise_not", &[a]) => self.not(a),
            ("if_then_else", &[condition, yes, no]) => self.if_then_else([condition, yes, no]),
            ("masked_load", &[buffer, index, mask]) => {
                self.load(node, buffer, vec![index], Some(mask))
            }
            ("undef", _) => Ok(vec![self.kernel.expressions.number(ty, 0.0); lanes]),
            ("large_uint_imm", &[low, high]) => {
                let (low, high) = (self.constant(low, name)?, self.constant(high, name)?);
                self.integer(ty, i128::from(high) << 32 | i128::from(low))
            }
            ("reinterpret", &[a]) => {
                if super::is_long(a) || super::is_long(node) {
                    self.needs_int64("takes the bits of a 64-bit integer")?;
                }
                let values = self.value(a)?;
                let bits = self.kernel.expressions[values[0]].ty.bits as usize * values.len();
                ensure!(bits == ty.bits as usize * lanes, "reinterprets to another size");
                Ok(self.kernel.expressions.regroup(&values, ty))
            }
            ("vectorlow", &[a]) => Ok(self.value(a)?.into_iter().take(lanes).collect()),
            ("vectorhigh", &[a]) => Ok(self.value(a)?.into_iter().skip(lanes).collect()),
            ("vectorcombine", &[a, b]) => Ok([self.value(a)?, self.value(b)?].concat()),
            ("dp4a" | "__dp4a", &[a, b, sum]) => self.dot([a, b], sum, name == "dp4a"),
            ("tvm_warp_activemask", _) => self.integer(ty, ty.range().1),
            (_, &[_, value, step, width, _]) if name.starts_with("tvm_warp_shuffle") => {
                self.shuffle(name, [value, step, width])
            }
            _ => self.function(name, &arguments, (ty, lanes)),
        }
    }

    fn function(&mut self, name: &str, nodes: &[Node], result: (Type, usize)) -> Result<Vec<Id>> {
        // TVM's default rules call C's functions, whose names end in f for floats.
        let names = [Some(name), name.strip_suffix('f')].into_iter().flatten();
        let Some(name) = names.into_iter().find(|&name| arity(name) == Some(nodes.len())) else {
            bail!(Unsupported: "calls {name}, which Vulkan lacks");
        };
        if matches!(name, "clz" | "popcount") && super::is_long(nodes[0]) {
            self.needs_int64("counts the bits of a 64-bit integer")?;
        }
        let arguments = nodes.iter().map(|&node| self.value(node)).collect::<Result<Vec<_>>>()?;
        let ((ty, lanes), expressions) = (result, &mut self.kernel.expressions);
        let given = expressions[arguments[0][0]].ty;
        let (operands, own) = match name {
            "clz" | "popcount" => (Type::unsigned(given.bits), Type::INT),
            "isnan" | "isinf" | "isfinite" if given.is_float() => (given, Type::BOOL),
            _ if given.is_float() && !name.starts_with("is") => (given, given),
            _ => bail!(Unsupported: "calls {name} on {given}"),
        };
        let compute = |at| {
            let mut inputs: Vec<Id> = arguments.iter().map(|values| lane(values, at)).collect();
            for (position, input) in inputs.iter_mut().enumerate() {
                let is_exponent = (name, position) == ("ldexp", 1);
                *input = expressions.cast(*input, if is_exponent { Type::INT } else { operands });
            }
            let value = expressions.add(own, Op::Function(name.into(), inputs));
            expressions.cast(value, ty)
        };
        Ok((0..lanes).map(compute).collect())
    }

    /// A factor is 4 bytes, or a word of them.
    fn dot(&mut self, factors: [Node; 2], sum: Node, all_signed: bool) -> Result<Vec<Id>> {
        let (mut sum, mut words) = (self.scalar(sum)?, Vec::new());
        for factor in factors {
            let (values, expressions) = (self.value(factor)?, &mut self.kernel.expressions);
            let ty = expressions[values[0]].ty;
            ensure!(ty.bits as usize * values.len() == 32, "has a dot product of no 4 bytes");
            let signed = ty.kind == Kind::Int || all_signed && values.len() == 1;
            words.push((expressions.regroup(&values, Type::WORD)[0], signed));
        }
        let (expressions, words) = (&mut self.kernel.expressions, [words[0], words[1]]);
        if self.target.flag("supports_integer_dot_product") == Some(true) {
            let dot = expressions.add(Type::INT, Op::Dot(words));
            return Ok(vec![expressions.binary(Binary::Add, sum, dot)]);
        }
        let [left, right] = words.map(|(word, signed)| {
            let kind = if signed { Kind::Int } else { Kind::Uint };
            expressions.regroup(&[word], Type { kind, bits: 8 })
        });
        for (a, b) in left.into_iter().zip(right) {
            let a = expressions.cast(a, Type::INT);
            let product = expressions.binary(Binary::Multiply, a, b);
            sum = expressions.binary(Binary::Add, sum, product);
        }
        Ok(vec![sum])
    }

    /// Gives the value from before.
    fn atomic(&mut self, op: Atomic, arguments: &[Node]) -> Result<Id> {
        let count = if op == Atomic::CompareExchange { 3 } else { 2 };
        ensure!(arguments.len() == count, "has an atomic with {} arguments", arguments.len());
        let (pointer, last) = (arguments[0], arguments[count - 1]);
        self.check_element(last, pointer)?;
        let (ty, 1) = self.type_of(last)? else { bail!(Unsupported: "has an atomic on a vector") };
        let place = self.pointee(pointer, ty)?;
        let is_bitwise = matches!(op, Atomic::And | Atomic::Or | Atomic::Xor);
        let fits = match self.kernel.memories[place.memory].space {
            Space::Buffer => ty != Type::BOOL,
            Space::Shared => ty.bits >= 32,
            _ => false,
        };
        ensure!(
            fits && !(is_bitwise && ty.is_float()),
            Unsupported: "has an atomic on {ty} in a memory where Vulkan has none"
        );
        let mut operands = Vec::new();
        for &operand in &arguments[1..] {
            let value = self.scalar(operand)?;
            operands.push(self.kernel.expressions.cast(value, ty));
        }
        self.kernel.note_access(place.memory, Type::unsigned(ty.bits.max(32)), 1, true);
        let result = self.kernel.cell(Space::Local, ty);
        self.code.push(Statement::Atomic { op, place, operands, result });
        Ok(self.kernel.get(result, ty))
    }

    fn shuffle(&mut self, name: &str, [value, step, width]: [Node; 3]) -> Result<Vec<Id>> {
        let (values, step) = (self.value(value)?, self.scalar(step)?);
        let width = self.constant(width, "the width of a shuffle")?;
        ensure!(width.is_power_of_two(), "shuffles among {width} threads, which is no power of 2");
        let threads = self.kernel.threads();
        let expressions = &mut self.kernel.expressions;
        let own = expressions.position(Op::ThreadIndex, threads);
        let (lane, step) =
            (expressions.with(Binary::And, own, width - 1), expressions.cast(step, Type::INT));
        let wanted = match name {
            "tvm_warp_shuffle" => expressions.with(Binary::And, step, width - 1),
            "tvm_warp_shuffle_up" => expressions.binary(Binary::Subtract, lane, step),
            "tvm_warp_shuffle_down" => expressions.binary(Binary::Add, lane, step),
            "tvm_warp_shuffle_xor" => expressions.binary(Binary::Xor, lane, step),
            _ => bail!(Unsupported: "calls {name}, which Vulkan lacks"),
        };
        // A thread that asks for a lane outside its run keeps its own value.
        let unsigned = expressions.cast(wanted, Type::WORD);
        let is_within = expressions.with(Binary::Less, unsigned, width);
        let wanted = expressions.add(Type::INT, Op::Select(is_within, wanted, lane));
        let first = expressions.binary(Binary::Subtract, own, lane);
        let thread = expressions.binary(Binary::Add, first, wanted);
        let thread = expressions.with(Binary::Min, thread, threads - 1);
        let (thread, values) = (self.settled(thread), self.kernel.bind(values, &mut self.code));
        let exchange = |value| {
            self.exchanges.shuffle(&mut self.kernel, &mut self.code, [value, thread], width)
        };
        Ok(values.into_iter().map(exchange).collect())
    }
}
