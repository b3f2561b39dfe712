//! A kernel as the passes see it: statements over scalar [`Expressions`].

use super::expressions::{Expressions, Id, Op};
pub use super::expressions::{Kind, Type};

pub(super) struct Kernel {
    pub expressions: Expressions,
    /// The buffer arguments come first, in their order.
    pub memories: Vec<Memory>,
    pub scalars: Vec<Type>,
    pub workgroup: [u32; 3],
    /// M, N and K of the device's matrices, of which each fragment is made.
    pub tile: Option<[u32; 3]>,
    pub body: Vec<Statement>,
}

pub(super) struct Memory {
    pub space: Space,
    /// 0 for a buffer.
    pub bytes: u64,
    /// The type and the lanes of each kind of access.
    pub accesses: Vec<(Type, u32)>,
    pub written: bool,
    /// The threads of a workgroup may pass data through it.
    pub coherent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Buffer,
    Shared,
    Local,
    /// An array of matrices that a warp holds together.
    Fragments(Role, Type),
}

/// In the order of SPIR-V's `CooperativeMatrixUse`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Left,
    Right,
    Sum,
}

impl Role {
    /// The rows and columns of this matrix, in a product of M, N and K.
    pub(super) fn sides(self, [m, n, k]: [u32; 3]) -> [u32; 2] {
        [[m, k], [k, n], [m, n]][self as usize]
    }
}

/// An index counts elements of the access's own type. One of 2 or 4 lanes is a multiple of that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub memory: usize,
    pub index: Id,
}

/// Conditions and the bounds of loops read only local memory, so that a barrier before a statement
/// comes before all of its other accesses. A `result` is a local memory of one element.
#[derive(Clone, Debug)]
pub(super) enum Statement {
    /// Gives variables their values, for the rest of the list.
    Bind {
        variables: Vec<Id>,
        values: Vec<Id>,
    },
    /// All values are computed before the first is stored.
    Store(Vec<(Place, Vec<Id>)>),
    Atomic {
        op: Atomic,
        place: Place,
        operands: Vec<Id>,
        result: usize,
    },
    /// Takes the value that another thread of the subgroup has, by its index in the workgroup.
    Shuffle {
        value: Id,
        thread: Id,
        result: usize,
    },
    Matrix {
        shape: [u32; 3],
        op: Matrix,
    },
    Barrier,
    If {
        condition: Id,
        arms: [Vec<Statement>; 2],
    },
    Loop(Loop),
}

#[derive(Clone, Debug)]
pub(super) struct Loop {
    pub counter: Id,
    pub start: Id,
    pub step: Id,
    /// It is tested before each turn.
    pub condition: Id,
    pub unroll: bool,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Atomic {
    Add,
    Subtract,
    Min,
    Max,
    And,
    Or,
    Xor,
    Exchange,
    /// Its operands are the value expected and the new one.
    CompareExchange,
}

#[derive(Clone, Debug)]
pub(super) enum Matrix {
    Fill {
        fragment: Place,
        value: Id,
    },
    Move {
        fragment: Place,
        rows: Rows,
        stores: bool,
    },
    /// The result, the two factors and the addend.
    Product([Place; 4]),
}

/// A matrix in a buffer or in shared memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rows {
    pub first: Place,
    pub stride: Id,
    pub by_columns: bool,
    /// What `first` and `stride` are multiples of.
    pub lanes: u32,
}

impl Statement {
    pub(super) fn guarded(condition: Id, body: Vec<Self>) -> Self {
        Self::If { condition, arms: [body, Vec::new()] }
    }

    pub(super) fn children(&self) -> &[Vec<Self>] {
        match self {
            Self::If { arms, .. } => arms,
            Self::Loop(each) => std::slice::from_ref(&each.body),
            _ => &[],
        }
    }

    /// Whether it, or a statement within it, passes the test.
    pub(super) fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().iter().flatten().any(|child| child.any(test))
    }

    /// Whether every thread of the workgroup must reach it.
    pub(super) fn waits(&self) -> bool {
        self.any(&|each| matches!(each, Self::Barrier | Self::Shuffle { .. }))
    }
}

impl Kernel {
    pub(super) fn buffers(&self) -> usize {
        self.memories.iter().take_while(|memory| memory.space == Space::Buffer).count()
    }

    pub(super) fn threads(&self) -> u32 {
        self.workgroup.iter().product()
    }

    pub(super) fn allocate(&mut self, space: Space, bytes: u64) -> usize {
        let accesses = Vec::new();
        self.memories.push(Memory { space, bytes, accesses, written: false, coherent: false });
        self.memories.len() - 1
    }

    pub(super) fn note_access(&mut self, memory: usize, ty: Type, lanes: u32, writes: bool) {
        let memory = &mut self.memories[memory];
        memory.written |= writes;
        if !memory.accesses.contains(&(ty, lanes)) {
            memory.accesses.push((ty, lanes));
        }
    }

    pub(super) fn load(&mut self, place: Place, ty: Type, lanes: u32) -> Vec<Id> {
        self.note_access(place.memory, ty, lanes, false);
        let (Place { memory, index }, space) = (place, self.memories[place.memory].space);
        let load = Op::Load { memory, index, lanes, local: space == Space::Local };
        let load = self.expressions.add(ty, load);
        self.expressions.lanes(load, &vec![ty; lanes as usize])
    }

    pub(super) fn store(&mut self, parts: Vec<(Place, Vec<Id>)>) -> Statement {
        for (place, values) in &parts {
            let ty = self.expressions[values[0]].ty;
            self.note_access(place.memory, ty, values.len() as u32, true);
        }
        Statement::Store(parts)
    }

    /// A new memory of one element.
    pub(super) fn cell(&mut self, space: Space, ty: Type) -> usize {
        let memory = self.allocate(space, ty.bytes().into());
        self.note_access(memory, ty.in_memory(), 1, true);
        memory
    }

    pub(super) fn first(&mut self, memory: usize) -> Place {
        Place { memory, index: self.expressions.integer(Type::INT, 0) }
    }

    pub(super) fn get(&mut self, cell: usize, ty: Type) -> Id {
        let place = self.first(cell);
        let stored = self.load(place, ty.in_memory(), 1)[0];
        self.expressions.cast(stored, ty)
    }

    pub(super) fn set(&mut self, cell: usize, value: Id) -> Statement {
        let stored = self.expressions.cast(value, self.expressions[value].ty.in_memory());
        let place = self.first(cell);
        self.store(vec![(place, vec![stored])])
    }

    /// A loop that has no use for its counter.
    pub(super) fn repeat(&mut self, condition: Id, body: Vec<Statement>) -> Statement {
        let zero = self.expressions.integer(Type::INT, 0);
        let counter = self.expressions.counter([zero; 3], 0);
        Statement::Loop(Loop { counter, start: zero, step: zero, condition, unroll: false, body })
    }

    /// Variables that hold these values as they are at the end of `code`.
    pub(super) fn bind(&mut self, values: Vec<Id>, code: &mut Vec<Statement>) -> Vec<Id> {
        let variables: Vec<Id> = values.iter().map(|&v| self.expressions.variable(v)).collect();
        code.push(Statement::Bind { variables: variables.clone(), values });
        variables
    }

    pub(super) fn bind_one(&mut self, value: Id, code: &mut Vec<Statement>) -> Id {
        self.bind(vec![value], code)[0]
    }
}
