//! Picks the board by the target, and writes its linker script, `board.x`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (target, folder) = (std::env::var("TARGET")?, std::env::var("OUT_DIR")?);
    let (board, boot, flash, ram): (_, u32, u32, u32) = match target.split('-').next() {
        Some("thumbv6m") => ("microbit", 0, 0x100, 0x2000_0000),
        Some("thumbv7em") => ("an386", 0, 0x100, 0x2000_0000),
        Some("thumbv8m.main") => ("an547", 0, 0x2800_0000, 0x2100_0000),
        Some("riscv32imac") => ("virt", 0x8000_0000, 0x8000_0100, 0x8040_0000),
        _ => return Err(format!("no board runs {target}").into()),
    };
    let memory = format!(
        "MEMORY {{
            BOOT : ORIGIN = {boot:#x}, LENGTH = 0x100
            FLASH : ORIGIN = {flash:#x}, LENGTH = 4M - 0x100
            RAM : ORIGIN = {ram:#x}, LENGTH = 4M
        }}\n"
    );
    std::fs::write(format!("{folder}/board.x"), memory + include_str!("sections.x"))?;
    println!("cargo::rustc-link-search={folder}");
    println!(r#"cargo::rustc-check-cfg=cfg(board, values("microbit", "an386", "an547", "virt"))"#);
    println!(r#"cargo::rustc-cfg=board="{board}""#);
    println!("cargo::rerun-if-changed=sections.x");
    Ok(())
}
