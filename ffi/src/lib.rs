//! The C interface of Anabranch. It offers only the version: planning and running cannot be called from C.

use std::ffi::c_char;

/// The library's version, as a static string such as `"0.1.0"`. In C: `const char *anb_version(void);`
#[unsafe(no_mangle)]
pub extern "C" fn anb_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_a_c_string() {
        // SAFETY: the function returns a static string that ends in a zero.
        let version = unsafe { std::ffi::CStr::from_ptr(super::anb_version()) };
        assert_eq!(version.to_str(), Ok(env!("CARGO_PKG_VERSION")));
    }
}
