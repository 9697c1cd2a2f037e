use cukiln_build::{Build, Format};

fn main() {
    Build::new().file("kernels/saxpy.cu").archs("compute_75").embed(Format::Ptx);
    Build::new().files(["kernels/sum.cu", "kernels/square.cu"]).archs("7.5+PTX;9.0").rdc(true).compile("sum");
}
