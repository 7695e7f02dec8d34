"""Rows with extreme, missing and unseen values."""

ODD_ROWS = """
    INSERT INTO customers (id, age, income, plan, city, active, joined, born) VALUES
    (-1, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (-2, 30, 'NaN', 'never seen', '', true, 'infinity', '-infinity'),
    (-3, -9223372036854775808, '-Infinity', 'pro', 'new', false, '0001-01-01', '9999-12-31'),
    (-4, 0, 5e-324, 'basic', 'new', false, 'epoch', 'epoch'),
    (-5, 0, 1e29, 'basic', 'new', false, 'epoch', 'epoch'),
    (-6, 0, -1.7e308, 'basic', 'new', false, 'epoch', 'epoch')
"""
