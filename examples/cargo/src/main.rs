//! Launches an embedded kernel with cudarc, and calls a static library that launches its own.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const SAXPY: &str = include_str!(concat!(env!("OUT_DIR"), "/saxpy.ptx"));

unsafe extern "C" {
    safe fn sum_of_squares(count: i32) -> i32;
}

fn main() -> Result<(), DriverError> {
    println!("sum of squares: {}", sum_of_squares(10));

    let context = CudaContext::new(0)?;
    let stream = context.default_stream();
    let saxpy = context.load_module(Ptx::from_src(SAXPY))?.load_function("saxpy")?;
    let x = stream.clone_htod(&[1.0f32, 2.0, 3.0])?;
    let mut y = stream.clone_htod(&[10.0f32, 20.0, 30.0])?;
    // SAFETY: the arguments are those of `saxpy`, and both buffers have three elements.
    unsafe {
        stream.launch_builder(&saxpy).arg(&2.0f32).arg(&x).arg(&mut y).arg(&3).launch(LaunchConfig::for_num_elems(3))
    }?;
    println!("saxpy: {:?}", stream.clone_dtoh(&y)?);
    Ok(())
}
