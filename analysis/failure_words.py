"""Words that say something went wrong, in the languages that notices are written in."""

import re
import unicodedata

# Matched at the start of a word. A closing "$" asks for the whole word, where a stem would fit too much.
_STEMS = {
    "English": "error fail timeout timed.out time-out interrupt abort disconnect unavailable overload "
    "truncated terminated exception$ unable.to could.not couldn.t went.wrong try.again retry "
    "connection.(?:lost|closed|reset|dropped) lost.connection rate.limit cut.off cancell?ed crash "
    "(?:stream|generation|response|request).(?:stopped|halted|incomplete|ended.unexpectedly) "
    "too.many.requests (?:limit|quota|deadline).(?:exceeded|exhausted|reached) no.response.from "
    "bad.gateway econn(?:reset|refused|aborted) etimedout",
    "Turkish": "hata$ hatası hatayla başarısız zaman.aşımı kesildi kesinti koptu tamamlanamadı "
    "oluşturulamadı üretilemedi alınamadı durduruldu tekrar.dene yeniden.dene sorun.oluştu kullanılamıyor",
    "Azerbaijani": "xəta uğursuz kəsildi dayandırıldı vaxt.bitdi vaxtı.bitdi yenidən.cəhd alınmadı "
    "mümkün.olmadı səhv",
    "Italian": "errore fallit interrott interruzione scadut riprova non.riuscit impossibile non.disponibile",
    "Spanish": "fallo$ fallid interrump agotad inténtalo inténtelo intente.de.nuevo no.se.pudo no.disponible",
    "Portuguese": "erro$ falh interromp esgotad tente.novamente indisponível não.foi.possível",
    "French": "erreur échec échoué délai.(?:d.attente.)?dépassé expiré réessay indisponible connexion.perdue",
    "German": r"\w*fehler fehlgeschlagen \w*abbruch abgebrochen unterbrochen zeitüberschreitung "
    "erneut.versuchen nicht.verfügbar überlastet",
    "Dutch": r"fout$ foutmelding \w+fout$ mislukt onderbroken afgebroken verbroken",
    "Polish": "błąd błędu przerwan niepowodzeni nie.powiodł limit.czasu spróbuj.ponownie",
    "Swedish": "fel$ misslyckades avbröts avbruten",
    "Czech": "chyba$ selhal přerušen",
    "Romanian": "eroare eșuat întrerupt",
    "Russian": "ошибк сбой прерван не.удалось тайм-?аут время.ожидания повторите недоступ",
    "Ukrainian": "помилк збій перерван не.вдалося",
    "Greek": "σφάλμα αποτυχία απέτυχε διακόπηκε",
    "Indonesian": "kesalahan gagal galat terputus waktu.habis coba.lagi ralat",
    "Vietnamese": "(?:xảy.ra|bị|có).lỗi lỗi.(?:kết.nối|máy.chủ|hệ.thống) lỗi: thất.bại gián.đoạn "
    "hết.thời.gian thử.lại",
}
# Matched anywhere, because these scripts join words or put particles before them.
_FRAGMENTS = {
    "Chinese": "错误 錯誤 出错 出錯 失败 失敗 超时 超時 逾時 中断 中斷 异常 異常 "
    "重试 重試 断开 斷開 繁忙 不可用",
    "Japanese": "エラー タイムアウト 切断 再試行 できませんでした",
    "Korean": "오류 에러 실패 중단 시간.초과 시간이.초과 다시.시도 끊어 끊겼",
    "Arabic": "خطأ فشل انقطع انقطاع انتهت.المهلة تعذر",
    "Persian": "خطای ناموفق قطع.شد",
    "Hebrew": "שגיאה שגיאת נכשל נקטע",
    "Hindi": "त्रुटि विफल बाधित समय.समाप्त पुनः.प्रयास",
    "Bengali": "ত্রুটি ব্যর্থ",
    "Thai": "ผิดพลาด ล้มเหลว หมดเวลา ขัดข้อง ลองใหม่",
}
# Accents of the Latin, Greek and Cyrillic scripts. Other scripts' marks are letters in their own right.
_ACCENTS = re.compile("[\u0300-\u036f]")
# Letters that Unicode does not decompose.
_PLAIN_LETTERS = str.maketrans("ıəłđ", "ield")


def fold(text: str) -> str:
    """Drop letter case and accents."""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_PLAIN_LETTERS)


def _any_of(table: dict[str, str]) -> str:
    return "|".join(fold(word).replace("$", r"\b") for words in table.values() for word in words.split())


# "error" also counts inside a class name such as APIConnectionError.
_FAILURE = re.compile(rf"(?<![^\W_])(?:{_any_of(_STEMS)})|(?<!\bt)error\b|{_any_of(_FRAGMENTS)}")


def has_failure_word(text: str) -> bool:
    return _FAILURE.search(fold(text)) is not None
