"""Graph layout: layers become `boxes`, `placement` puts them in `rows` and `columns`, and `routing` connects them."""
