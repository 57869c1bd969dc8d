import unicodedata

from onnxfit.store import results


def test_words_are_found_in_any_case_and_are_never_patterns(store, add_job):
    names = ["Ärger im Büro", "ΟΔΟΣ 100%", "a_b", "axb", "back\\slash/", unicodedata.normalize("NFD", "Café"), None]
    jobs = [add_job(name=name) for name in names]

    def found(query):
        listed = results.list_jobs(store, 99, None, None, query)[0]
        assert sum(results.count_jobs(store, query).values()) == len(listed)
        return [job.name for job in listed]

    assert found("BÜRO ärger") == [names[0]]
    assert found("οδος") == found("%") == found("％") == [names[1]]
    assert found("a_b") == found("_") == ["a_b"]
    assert found("\\") == found("/") == [names[4]]
    assert found("CAFÉ") == [names[5]]
    assert found(jobs[-1].id) == found(jobs[-1].id[-8:].upper()) == [None]
    assert found("job") == found("' OR 1=1 --") == found("\0") == []
    assert len(found(" ")) == len(names)
