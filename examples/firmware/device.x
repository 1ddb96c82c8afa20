/* The board has no generated crate; its interrupt table is in src/board.rs. */
