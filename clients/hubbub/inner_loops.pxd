cdef extern from *:
    """
    /* A named tuple has the layout of a tuple, so one that nothing else refers to yet can become
       the named one without a copy. Its instances hold a reference to their type. */
    static inline PyObject *new_tuple(PyObject *kind, PyObject *fresh) {
        Py_SET_TYPE(fresh, (PyTypeObject *)Py_NewRef(kind));
        return Py_NewRef(fresh);
    }
    """
    object new_tuple(object kind, tuple fresh)

cpdef list of_batch(kind, unsigned long long first_id, channel, sender, list texts, ts, extras)
