"""Words that say something went wrong, in the languages that notices are written in."""

import re
import unicodedata
from functools import cache

# Matched at the start of a word. A closing "$" asks for the whole word, where a stem would fit too much.
_STEMS = {
    "English": "error fail timeout timed.out time-out interrupt abort disconnect unavailable overload "
    "truncated terminated exception$ unable.to could.not couldn.t went.wrong try.again retry "
    "connection.(?:lost|closed|reset|dropped) lost.connection rate.limit cut.off cancell?ed crash "
    "(?:stream|generation|response|request).(?:stopped|halted|incomplete|ended.unexpectedly) "
    "too.many.requests (?:limit|quota|deadline).(?:exceeded|exhausted|reached) no.response.from "
    "bad.gateway econn(?:reset|refused|aborted) etimedout enotfound traceback fatal "
    "(?<!end.)credits$(?!.roll) credit.balance (?:add|no|out.of|enough).credit quota$ quotas$ "
    "(?:usage|daily|weekly|monthly|token|context|spending|session|plan|free).limit "
    "limits?$.{0,30}(?:reached|hit$) (?:reached|hit|over)$.{0,40}limit exceed exhausted insufficient "
    "used.up ran.out run.out out.of.(?:memory|tokens|funds) balance.is.(?:too.)?low payment.required "
    "expired expiry blocked withheld denied rejected refused forbidden unauthori[sz]ed suspended throttl "
    "no.(?:valid.)?(?:content|response|output|capacity|available) (?:empty|blank).(?:response|reply|output) "
    "(?:response|reply).{0,16}empty (?:no[tn]|n.t|longer).(?:supported|available|configured|found|valid) "
    "unsupported unreachable invalid malformed at.capacity (?:too|is|are|server|service|model|system).busy "
    "under.maintenance too.(?:long|large)$ (?:did.not|didn.t|not).respond stalled unexpected.eof broke.off "
    "(?:a|an).(?:problem|issue).(?:occurred|came|arose) (?:encountered|into|was|had).an?.(?:problem|issue) "
    "no$.{1,30}available connection.{1,30}(?:lost|closed|dropped) closed.(?:early|unexpectedly|prematurely) "
    "technical.(?:difficult|issue|problem) having.trouble can(?:no|.)t.(?:connect|reach|process)",
    "Turkish": "hata$ hatası hatayla başarısız zaman.aşımı kesildi kesinti koptu tamamlanamadı "
    "oluşturulamadı üretilemedi alınamadı durduruldu tekrar.dene yeniden.dene sorun.oluştu kullanılamıyor "
    "kota yetersiz aşıldı engellendi desteklenmiyor süresi.doldu",
    "Azerbaijani": "xəta uğursuz kəsildi dayandırıldı vaxt.bitdi vaxtı.bitdi yenidən.cəhd alınmadı "
    "mümkün.olmadı səhv",
    "Italian": "errore fallit interrott interruzione scadut riprova non.riuscit impossibile non.disponibile "
    "esaurit bloccat non.supportat",
    "Spanish": "fallo$ fallid interrump agotad inténtalo inténtelo intente.de.nuevo no.se.pudo no.disponible "
    "cuota excedid insuficiente caducad bloquead no.está.disponible intenta.de.nuevo",
    "Portuguese": "erro$ falh interromp esgotad tente.novamente indisponível não.foi.possível "
    "expirad limite.máximo sobrecarregad",
    "French": "erreur échec échoué délai.(?:d.attente.)?dépassé expiré réessay indisponible connexion.perdue "
    "épuisé insuffisant bloqué",
    "German": r"\w*fehler fehlgeschlagen \w*abbruch abgebrochen unterbrochen zeitüberschreitung "
    "erneut.versuchen nicht.verfügbar überlastet überschritten aufgebraucht abgelaufen blockiert",
    "Dutch": r"fout$ foutmelding \w+fout$ mislukt onderbroken afgebroken verbroken",
    "Polish": "błąd błędu przerwan niepowodzeni nie.powiodł limit.czasu spróbuj.ponownie",
    "Swedish": "fel$ misslyckades avbröts avbruten",
    "Czech": "chyba$ selhal přerušen",
    "Romanian": "eroare eșuat întrerupt",
    "Russian": "ошибк сбой прерван не.удалось тайм-?аут время.ожидания повторите недоступ "
    "исчерпан превышен недостаточно истек заблокирован не.поддерживается пустой.ответ",
    "Ukrainian": "помилк збій перерван не.вдалося",
    "Greek": "σφάλμα αποτυχία απέτυχε διακόπηκε",
    "Indonesian": "kesalahan gagal galat terputus waktu.habis coba.lagi ralat",
    "Vietnamese": "(?:xảy.ra|bị|có).lỗi lỗi.(?:kết.nối|máy.chủ|hệ.thống) lỗi: thất.bại gián.đoạn "
    "hết.thời.gian thử.lại quá.tải hết.hạn",
}
# Matched anywhere, because these scripts join words or put particles before them.
_FRAGMENTS = {
    "Chinese": "错误 錯誤 出错 出錯 失败 失敗 超时 超時 逾時 中断 中斷 异常 異常 "
    "重试 重試 断开 斷開 繁忙 不可用 报错 故障 再试 再試 稍后 额度 額度 配额 配額 余额不足 餘額不足 积分不足 "
    "用尽 用完 耗尽 上限 超限 超出 限流 频繁 过期 過期 失效 无效 無效 拦截 攔截 屏蔽 拒绝 "
    "不支持 不支援 未配置 无内容 空响应 空回复 为空 无响应 未返回 无法连接 出现问题 无可用 没有可用 截断",
    "Japanese": "エラー タイムアウト 切断 再試行 できませんでした 期限切れ 利用できません",
    "Korean": "오류 에러 실패 중단 시간.초과 시간이.초과 다시.시도 끊어 끊겼 초과 만료 차단",
    "Arabic": "خطأ فشل انقطع انقطاع انتهت.المهلة تعذر",
    "Persian": "خطای ناموفق قطع.شد",
    "Hebrew": "שגיאה שגיאת נכשל נקטע",
    "Hindi": "त्रुटि विफल बाधित समय.समाप्त पुनः.प्रयास",
    "Bengali": "ত্রুটি ব্যর্থ",
    "Thai": "ผิดพลาด ล้มเหลว หมดเวลา ขัดข้อง ลองใหม่",
}
_SERVICE = re.compile(
    r"\b(?:upstream|proxy|gateway|provider|backend|relay|quota|credits|api[ _-]?(?:key|error)|rate.?limit"
    r"|usage limit|please (?:try again|retry)|(?:error|http|status|code)\W{0,3}[45]\d\d\b)"
    r"|\b(?:econn(?:reset|refused)|etimedout|errno \d|fetch failed|socket hang up|add credit|top up your)"
    r"|上游|代理|网关|渠道|额度|配额|密钥",
    re.IGNORECASE,
)
_APOLOGY = re.compile(
    r"\b(?:sorry|apolog|oops|lo siento|desculpe|désolé|üzgünüm|извини|xin lỗi)|抱歉|对不起|申し訳|죄송",
    re.IGNORECASE,
)
# Accents of the Latin, Greek and Cyrillic scripts. Other scripts' marks are letters in their own right.
_ACCENTS = re.compile("[\u0300-\u036f]")
# Letters that Unicode does not decompose.
_PLAIN_LETTERS = str.maketrans("ıəłđ", "ield")


def fold(text: str) -> str:
    """Drop letter case and accents."""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())).translate(_PLAIN_LETTERS)


def _any_of(table: dict[str, str]) -> str:
    return "|".join(fold(word).replace("$", r"\b") for words in table.values() for word in words.split())


@cache
def _failure_pattern() -> re.Pattern[str]:
    # "error" also counts inside a class name such as APIConnectionError.
    return re.compile(rf"(?<![^\W_])(?:{_any_of(_STEMS)})|(?<!\bt)error\b|{_any_of(_FRAGMENTS)}")


def has_failure_word(text: str) -> bool:
    return _failure_pattern().search(fold(text)) is not None


def speaks_of_the_service(text: str) -> bool:
    """Whether a text names what lies between an app and a model: a gateway, a quota, an HTTP status."""
    return _SERVICE.search(text) is not None


def apologises(text: str) -> bool:
    return _APOLOGY.search(text) is not None
