//! What the user has chosen, through the environment or a target.

use crate::abi::error::{Result, bail};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

/// The JIT has compiled for `cuda` with `debug`. Its launches then wait, as in Halide's own runtime,
/// so that a kernel's fault reaches the pipeline's error handler.
pub(crate) static DEBUGS_CUDA: AtomicBool = AtomicBool::new(false);

/// For a plugin.
pub(crate) type Settings = Vec<(&'static str, String)>;

pub(crate) fn borrow(settings: &Settings) -> Vec<(&str, &str)> {
    settings.iter().map(|(key, value)| (*key, value.as_str())).collect()
}

/// An environment variable without stray spaces, unless it is empty.
pub(crate) fn environment(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

/// The API that serves Halide's `cuda` target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// CUDA, and the user has not said so.
    Default = 1,
    Cuda,
    Vulkan,
}

/// A `Route`, or 0 while the variable is unread or makes no sense.
static ROUTE: AtomicU8 = AtomicU8::new(0);

impl Route {
    pub(crate) fn named(text: &str, source: &str) -> Result<Self> {
        Ok(match text.trim().to_lowercase().as_str() {
            "cuda" => Self::Cuda,
            "vulkan" => Self::Vulkan,
            _ => bail!("{source} is {text:?}; use cuda or vulkan"),
        })
    }

    #[inline]
    pub(crate) fn chosen() -> Result<Self> {
        let known = [Self::Default, Self::Cuda, Self::Vulkan];
        known
            .get(usize::from(ROUTE.load(Relaxed)).wrapping_sub(1))
            .copied()
            .map_or_else(Self::read, Ok)
    }

    #[cold]
    fn read() -> Result<Self> {
        const VARIABLE: &str = "MAAR_CUDA_ON";
        let route =
            environment(VARIABLE).map_or(Ok(Self::Default), |text| Self::named(&text, VARIABLE))?;
        _ = ROUTE.compare_exchange(0, route as u8, Relaxed, Relaxed);
        Self::chosen()
    }

    pub(crate) fn choose(self) {
        ROUTE.store(self as u8, Relaxed);
    }
}
