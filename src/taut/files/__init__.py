"""Files as every stage needs them: read with care, written whole or not at all, and kept between processes."""
