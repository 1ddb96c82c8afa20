//! Has a C compiler compare `table` with Huawei's headers. The types that it sees are written from the bindings' own.

use std::ffi::c_void;
use std::io::Write;
use std::mem::offset_of;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::operators;
use super::table::*;

pub(super) trait CType {
    fn c() -> String;
}

macro_rules! c_types {
    ($($type:ty => $c:expr),*) => {$(
        impl $crate::device::acl::driver::abi::CType for $type {
            fn c() -> String {
                $c.to_string()
            }
        }
    )*};
}

pub(super) use c_types;

c_types!(i32 => "int32_t", u32 => "uint32_t", i64 => "int64_t", u64 => "uint64_t", usize => "size_t", f32 => "float");
c_types!(c_void => "void", Char => "char", aclmdlIODims => "aclmdlIODims", Callback => "void (*)(void *)");

impl<T: CType> CType for *const T {
    fn c() -> String {
        T::c() + " const *"
    }
}

impl<T: CType> CType for *mut T {
    fn c() -> String {
        T::c() + " *"
    }
}

impl<A: CType, B: CType, C: CType, D: CType, R: CType> CType for unsafe extern "C" fn(A, B, C, D) -> R {
    fn c() -> String {
        pointer_to(R::c(), &[A::c(), B::c(), C::c(), D::c()])
    }
}

pub(super) fn pointer_to(result: String, parameters: &[String]) -> String {
    format!("{result} (*)({})", if parameters.is_empty() { "void".to_owned() } else { parameters.join(", ") })
}

const PRELUDE: &str = "#include <acl/acl.h>
#include <assert.h>
#ifdef __cplusplus
#include <type_traits>
#define SAME(a, ...) std::is_same<a, __VA_ARGS__>::value
#else
#define SAME(a, ...) __builtin_types_compatible_p(a, __VA_ARGS__)
#endif
";

/// The unpacked `torch_npu` folder of Huawei's wheel.
fn wheel() -> PathBuf {
    std::env::var_os("ANABRANCH_TORCH_NPU")
        .expect("ANABRANCH_TORCH_NPU is not set; see docs/testing.md")
        .into()
}

/// The compiler's complaints, if it has any.
fn compile(language: &str, declarations: &str, claims: &[String]) -> Option<String> {
    let mut command = Command::new("cc");
    command.args(["-x", language, "-fsyntax-only", "-I"]).arg(wheel().join("include")).arg("-");
    let mut compiler = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let assertions: String =
        claims.iter().map(|claim| format!("static_assert({claim}, {claim:?});\n")).collect();
    write!(compiler.stdin.take().unwrap(), "{PRELUDE}{declarations}{assertions}").unwrap();
    let output = compiler.wait_with_output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn claims() -> Vec<String> {
    let functions =
        prototypes().into_iter().filter(|(group, ..)| !["Descriptors", "Executors"].contains(group));
    let mut claims: Vec<_> =
        functions.map(|(_, name, c)| format!("SAME(__typeof__(&{name}), {c})")).collect();
    for (name, values) in ENUMS {
        claims.push(format!("sizeof({name}) == {}", size_of::<aclDataType>()));
        claims.extend(values.iter().map(|(name, value)| format!("{name} == {value}")));
    }
    claims.extend(CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")));
    claims.extend([
        format!("sizeof(aclmdlIODims) == {}", size_of::<aclmdlIODims>()),
        format!("offsetof(aclmdlIODims, name) == {}", offset_of!(aclmdlIODims, name)),
        format!("offsetof(aclmdlIODims, dimCount) == {}", offset_of!(aclmdlIODims, dimCount)),
        format!("offsetof(aclmdlIODims, dims) == {}", offset_of!(aclmdlIODims, dims)),
    ]);
    claims
}

#[test]
#[ignore = "needs Huawei's headers, which .ci/run provides"]
fn prototypes_constants_and_layouts_match_the_headers() {
    assert_eq!(compile("c", "", &claims()), None);
    // To C, a `static const int` is no constant. C++ also tells one enum from another.
    let codes = ERRORS
        .iter()
        .filter(|(name, _)| name.starts_with("ACL_"))
        .map(|(name, code)| format!("{name} == {code}"));
    let all: Vec<_> = claims().into_iter().chain(codes).collect();
    assert_eq!(compile("c++", "", &all), None);
    println!("{} claims hold", all.len());
}

#[test]
#[ignore = "needs Huawei's headers, which .ci/run provides"]
fn a_wrong_signature_or_value_does_not() {
    for (subject, right, wrong) in [
        ("aclrtSetStreamFailureMode", "uint64_t", "uint32_t"),
        ("aclrtMemcpyAsync", "void *, size_t, void const *", "void *, void const *"),
        ("ACL_EVENT_RECORDED_STATUS_COMPLETE", "1", "0"),
    ] {
        let spoil = |claim: String| if claim.contains(subject) { claim.replace(right, wrong) } else { claim };
        let complaint = compile("c", "", &claims().into_iter().map(spoil).collect::<Vec<_>>());
        assert!(
            complaint.is_some_and(|text| text.contains("static assertion failed") && text.contains(subject)),
            "{subject}"
        );
    }
}

/// aclnn's own headers are in no package of a registry. The wheel has types for some calls, and the names of operators.
#[test]
#[ignore = "needs Huawei's headers, which .ci/run provides"]
fn descriptors_and_operator_names_match_huaweis_plugin() {
    let header = wheel().join("include/third_party/op-plugin/op_plugin/utils/op_api_common_base.h");
    let header = std::fs::read_to_string(header).unwrap();
    // The rest of it needs PyTorch.
    let typedefs = &header
        [header.find("typedef struct aclOpExecutor").unwrap()..header.find("TORCH_NPU_API void*").unwrap()];
    let descriptors = prototypes().into_iter().filter(|(group, ..)| *group == "Descriptors");
    let second_phase = format!("SAME(OpApiFunc, {})", Execute::c());
    let claims: Vec<_> =
        descriptors.map(|(_, name, c)| format!("SAME(_{name}, {c})")).chain([second_phase]).collect();
    assert_eq!(compile("c++", typedefs, &claims), None);

    let plugin = std::fs::read(wheel().join("lib/libtorch_npu.so")).unwrap();
    let names: std::collections::HashSet<_> = plugin.split(|&byte| byte == 0).collect();
    let is_known = |name: &&&str| names.contains(format!("{name}GetWorkspaceSize").as_bytes());
    // PyTorch needs the indices too, and so pools with another.
    assert_eq!(operators::NAMES.iter().filter(|name| !is_known(name)).collect::<Vec<_>>(), [&"aclnnMaxPool"]);
}
