"""Files by reference: uploads, downloads, and who may read which."""
