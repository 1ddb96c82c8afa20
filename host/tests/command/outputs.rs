//! Files are written whole or not at all, and a full disk or a closed pipe loses nothing.

use std::fs::{File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use anabranch::{Tensor, Tensors};

use crate::support::*;

const RUN: &str = "run digits.onnx --input images.npz";

#[test]
fn a_full_disk_leaves_each_kind_of_output_as_it_was() {
    let folder = Folder::with_digits().capped("-f 1");
    let mut data = Tensors::load(folder.path("images.npz")).unwrap();
    data.insert("label", Tensor::from_fn([10], |digit| digit as i64).unwrap());
    data.save(folder.path("d.npz")).unwrap();
    let rows: String = (0..200).map(|row| format!("{row},0,1,1\n")).collect();
    folder.write("list.csv", format!("id,lower,upper,size\n{rows}"));

    let plans = ["json", "plan", "h", "rs", "svg", "onnx"]
        .map(|kind| ("plan digits.onnx --dim batch=1 --output", kind));
    let others = [
        ("run digits.onnx --dim batch=20 --output", "npz"),
        ("run digits.onnx --dim batch=900 --output", "npz"),
        ("run digits.onnx --dim batch=1 --trace", "json"),
        ("pack list.csv --output", "csv"),
        ("train digits.onnx --data d.npz --output", "onnx"),
    ];
    for (command, kind) in plans.into_iter().chain(others) {
        let file = format!("old.{kind}");
        folder.write(&file, "old");
        let (before, outcome) = (folder.names(), folder.run(&format!("{command} {file}")));
        assert_eq!(
            (outcome.status, outcome.stderr.lines().count()),
            (2, 1),
            "{command} {file}: {}",
            outcome.stderr
        );
        assert!(outcome.stderr.starts_with(&format!("error: cannot write {file}: ")), "{}", outcome.stderr);
        assert_eq!((folder.read(&file), folder.names()), (b"old".to_vec(), before));
    }
}

#[test]
fn a_closed_pipe_or_a_full_standard_output_loses_no_file() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(File::options().write(true).open("/dev/full").unwrap());
    for (sink, status) in [(closed as fn() -> Stdio, 0), (full, 3)] {
        for json in ["", " --json"] {
            let folder = Folder::with_digits();
            let code = |arguments: &str| {
                folder
                    .command(&format!("{arguments}{json}"))
                    .stdout(sink())
                    .stderr(sink())
                    .status()
                    .unwrap()
                    .code()
            };
            assert_eq!(code(&format!("{RUN} --output out.npz")), Some(status));
            assert_eq!(Tensors::load(folder.path("out.npz")).unwrap().len(), 2);
            assert_eq!(
                [code("run absent.onnx"), code("run --nonsense"), code("--help")],
                [2, 2, 0].map(Some)
            );
        }
    }
}

#[test]
fn an_output_goes_through_a_link_keeps_its_permissions_and_replaces_no_device() {
    let folder = Folder::with_digits();
    folder.write("private/real.npz", "old");
    std::fs::set_permissions(folder.path("private/real.npz"), Permissions::from_mode(0o600)).unwrap();
    symlink("private/real.npz", folder.path("out.npz")).unwrap();
    folder.json(&format!("{RUN} --output out.npz"), 0);
    assert!(folder.path("out.npz").is_symlink() && Tensors::load(folder.path("private/real.npz")).is_ok());
    assert_eq!(folder.path("out.npz").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    symlink("private/new.npz", folder.path("early.npz")).unwrap();
    folder.json(&format!("{RUN} --output early.npz"), 0);
    assert!(folder.path("early.npz").is_symlink() && folder.path("private/new.npz").is_file());
    symlink("circle.npz", folder.path("circle.npz")).unwrap();
    folder.assert_bad_input(&format!("{RUN} --output circle.npz"), &["circle.npz", "links"]);

    let _socket = std::os::unix::net::UnixListener::bind(folder.path("socket.npz")).unwrap();
    folder.assert_bad_input(&format!("{RUN} --output socket.npz"), &["socket.npz", "not a regular file"]);
}

#[test]
fn no_output_replaces_what_it_is_made_from() {
    let folder = Folder::with_digits();
    folder.copy("examples", "fork.json");
    folder.write("list.csv", "id,lower,upper,size,note\na,0,1,1,keep this\n");
    for (command, file) in [
        (RUN, "images.npz"),
        ("plan digits.onnx --dim batch=1", "digits.onnx"),
        ("plan fork.json", "fork.json"),
        ("pack list.csv", "list.csv"),
    ] {
        let before = folder.read(file);
        folder.assert_bad_input(&format!("{command} --output ./{file}"), &[file, "also an input"]);
        assert_eq!(folder.read(file), before);
    }
}
