//! The shapes of cooperative matrix that a device multiplies.

use crate::instance::Instance;
use ash::vk;

type Shape = vk::CooperativeMatrixPropertiesKHR<'static>;

/// The items of the property `cooperative_matrices`.
///
/// # Safety
/// `physical` belongs to `instance`, and has the feature.
pub(super) unsafe fn query(instance: &Instance, physical: vk::PhysicalDevice) -> Vec<String> {
    let name = c"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";
    // SAFETY: the entry of that name has that type. A loader or layer that is older than the
    // extension may lack it, which `ash` would answer with a panic.
    let list: Option<vk::PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR> =
        unsafe { std::mem::transmute((instance.find_entry)(instance.raw.handle(), name.as_ptr())) };
    let (Some(list), mut count) = (list, 0) else { return Vec::new() };
    // SAFETY: without an array it writes only the count.
    if unsafe { list(physical, &mut count, std::ptr::null_mut()) } != vk::Result::SUCCESS {
        return Vec::new();
    }
    let mut shapes = vec![Shape::default(); count as usize];
    // SAFETY: the array has room for `count`.
    let result = unsafe { list(physical, &mut count, shapes.as_mut_ptr()) };
    shapes.truncate(if result.as_raw() < 0 { 0 } else { count as usize });
    items(&shapes)
}

fn items(shapes: &[Shape]) -> Vec<String> {
    let mut items = Vec::new();
    for item in shapes.iter().filter_map(item) {
        if !items.contains(&item) {
            items.push(item);
        }
    }
    items
}

fn item(shape: &Shape) -> Option<String> {
    let is_plain = shape.scope == vk::ScopeKHR::SUBGROUP
        && shape.a_type == shape.b_type
        && shape.c_type == shape.result_type
        && shape.saturating_accumulation == vk::FALSE;
    let (factors, sum) = (type_name(shape.a_type)?, type_name(shape.c_type)?);
    is_plain.then(|| format!("{}x{}x{}:{factors}:{sum}", shape.m_size, shape.n_size, shape.k_size))
}

fn type_name(component: vk::ComponentTypeKHR) -> Option<&'static str> {
    use vk::ComponentTypeKHR as Type;
    Some(match component {
        Type::FLOAT16 => "float16",
        Type::FLOAT32 => "float32",
        Type::FLOAT64 => "float64",
        Type::SINT8 => "int8",
        Type::SINT16 => "int16",
        Type::SINT32 => "int32",
        Type::SINT64 => "int64",
        Type::UINT8 => "uint8",
        Type::UINT16 => "uint16",
        Type::UINT32 => "uint32",
        Type::UINT64 => "uint64",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::ComponentTypeKHR as Type;

    #[test]
    fn only_plain_shapes_of_subgroups_are_listed_and_each_once() {
        let shape = Shape::default().m_size(16).n_size(8).k_size(32).scope(vk::ScopeKHR::SUBGROUP);
        let shape = shape.a_type(Type::FLOAT16).b_type(Type::FLOAT16);
        let shape = shape.c_type(Type::FLOAT32).result_type(Type::FLOAT32);
        let others = [
            shape.m_size(1).scope(vk::ScopeKHR::WORKGROUP),
            shape.m_size(2).b_type(Type::SINT8),
            shape.m_size(3).result_type(Type::FLOAT16),
            shape.m_size(4).saturating_accumulation(true),
            shape.a_type(Type::from_raw(1_000_141_000)).b_type(Type::from_raw(1_000_141_000)),
        ];
        assert_eq!(items(&[&[shape, shape], &others[..]].concat()), ["16x8x32:float16:float32"]);
    }
}
