"""The page, in real browsers. This is a package so that its tests can share them."""
