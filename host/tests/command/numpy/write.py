"""Write the same small array in each of the ways that the tests read."""

from pathlib import Path

import numpy as np

folder = Path(__file__).parent
x = np.arange(6, dtype=np.float32).reshape(2, 3)
np.save(folder / "float64_fortran.npy", np.asfortranarray(x, dtype=np.float64))
np.save(folder / "big_endian.npy", x.astype(">f4"))
np.save(folder / "float16.npy", x.astype(np.float16))
np.save(folder / "uint8.npy", x.astype(np.uint8))
np.save(folder / "text.npy", x.astype("U3"))
np.savez_compressed(folder / "compressed.npz", x=np.asfortranarray(x, dtype=np.float64))
np.savez(folder / "unnamed.npz", x)
np.savez(folder / "with_labels.npz", x=x, label=np.array(["cat", "dog"]))
