"""Says how much a text reads like a program's failure notice, whatever its delivery."""

import re
import unicodedata
from enum import Enum, auto
from functools import cache

from wiretape.core.jsontext import parse_json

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
#: A program says at once that something failed, and what it says in plain prose is short.
_OPENING_CHARACTERS = 200
MAX_PROSE_CHARACTERS = 500

_OPENERS, _CLOSERS = "[【", "]】"
_EMOJI = "\u2139\u203c\u2049\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff\ufe0f\u200d\U0001f000-\U0001faff"
_LEADING = re.compile(rf"[\s*_~{_EMOJI}]*")
_LEADING_EMOJI = re.compile(rf"[\s{_EMOJI}]*")
_TRAILING = " \t\r\n\u00a0\u3000*_~"
_SPACELESS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_CITATION = re.compile(
    r"\^.*|@.*|.*†.*"
    r"|(?:cit(?:e|ation)s?|sources?|refs?|references?|docs?|documents?|footnote|fig(?:ure)?|table|page|pp?"
    r"|section|web|kaynak|fonte|fuente|quelle|источник|来源|引用|出典)(?:[\s._#-]*\d.*|\s*[:：].*)"
    r"|citation needed",
    re.IGNORECASE | re.DOTALL,
)
_AUTHOR_AND_YEAR = re.compile(r"\S.*[\s(](?:1[5-9]|20)\d\d[a-z]?\)?(?:[,:]\s*(?:pp?\.\s*)?[\d–-]+)?")
_LINK = re.compile(r"(?:https?://|www\.)\S+")
# A list as Python prints it, or nearly JSON.
_LITERALS = re.compile(r"'.*',?|\".*\",?|\{.*\},?", re.DOTALL)
# Optional[Error], or a link's [text][errors].
_SUBSCRIPT = re.compile(r"[\w\]]\[[\w.\[\]]+\]", re.ASCII)
# Rules, quotation marks and code fences, which may come before a label.
_MARKDOWN = re.compile(r"(?:\s|>|#|-{3,}|```\w*)*")
_WARNING_SIGN = re.compile(r"[\s*_(\[]*[⚠❌❗‼⛔🚫🚨🛑🔴✖✗💥]")
# [Tag], **Emphasis**, (aside), <tag>, or a few words and a colon.
_LABEL = re.compile(
    r"[\[【].+?[\]】](?!\()|([*_]{1,3})\S.*?\1|[(（<].+?[)）>]|(?![a-z]+ )[^\W\d][^:：\n.,\[【]{0,50}[:：]"
)
_JSON_ERROR = re.compile(r'\{\s*"(?:error|detail|message|code|(?:type|status)":\s*"error)')
# A model says this of its task as often as a program does of itself.
_OWN_INABILITY = re.compile(r"\bI(?: am| was|['’]m)? (?:unable to|could ?n[o'’]t)")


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


class Wording(Enum):
    #: [Generation failed]
    BRACKETED_FAILURE = auto()
    #: Error: …, [Proxy Error] …, **FAILED** …, ⚠️ Timed out
    LABELLED_FAILURE = auto()
    PROSE_FAILURE = auto()
    WARNING_SIGN = auto()
    APOLOGY = auto()
    BRACKETED_PHRASE = auto()
    BRACKETED_WORD = auto()

    @property
    def is_bracketed(self) -> bool:
        return self in (Wording.BRACKETED_FAILURE, Wording.BRACKETED_PHRASE, Wording.BRACKETED_WORD)

    @property
    def is_set_off(self) -> bool:
        """Whether its form alone parts it from any text before it."""
        return self not in (Wording.PROSE_FAILURE, Wording.APOLOGY)


def wording_of(text: str) -> Wording | None:
    """Classify a text that may be a notice. None means that nothing in it suggests one."""
    if (inner := _bracketed(text)) is not None:
        if has_failure_word(inner):
            return Wording.BRACKETED_FAILURE
        return Wording.BRACKETED_PHRASE if is_phrase(inner) else Wording.BRACKETED_WORD
    if is_reference(text):
        return None
    opening = _MARKDOWN.sub("", text, count=1)[:_OPENING_CHARACTERS]
    if not is_phrase(opening.replace(":", " ")) and not _names_a_failure_first(opening):
        return None
    if opening.startswith(("{", '["', "['", "[{")):
        # Data can hold any word, and an app may have asked for an error object.
        return Wording.PROSE_FAILURE if _JSON_ERROR.match(opening) and has_failure_word(opening) else None
    if _names_a_failure_first(opening):
        return Wording.LABELLED_FAILURE
    if _WARNING_SIGN.match(opening):
        return Wording.WARNING_SIGN
    if len(text) > MAX_PROSE_CHARACTERS:
        return None
    if has_failure_word(_OWN_INABILITY.sub("", opening)):
        return Wording.PROSE_FAILURE
    return Wording.APOLOGY if apologises(opening) else None


def is_reference(text: str) -> bool:
    """Whether a text is only a citation, a link or a list of data, which servers insert in one piece."""
    text = _undecorated(text)
    length = _group_length(text) or 0
    if length == len(text):
        return bool(text) and _is_ordinary(text, text[1:-1].strip())
    return bool(length) and text[length] == "(" and text.endswith(")")


def closing_failure_group(text: str) -> str | None:
    """Return the bracket group that ends a text, if it names a failure."""
    text = text.rstrip(_TRAILING)
    length = _group_length(text[::-1], _CLOSERS, _OPENERS)
    if not length or _SUBSCRIPT.fullmatch(text[-length - 1 :]):
        return None
    return text[-length:] if wording_of(text[-length:]) is Wording.BRACKETED_FAILURE else None


def _names_a_failure_first(opening: str) -> bool:
    if _WARNING_SIGN.match(opening):
        return has_failure_word(opening)
    label = _LABEL.match(_LEADING_EMOJI.sub("", opening, count=1))
    if label is None or _is_ordinary(label[0], label[0][1:-1]):
        return False
    # One token can be "Error:", but not that and more.
    return has_failure_word(label[0]) and (is_phrase(label[0]) or label.end() < len(label.string))


def _bracketed(text: str) -> str | None:
    """Return what is inside the brackets, if the text is one bracket group of words and nothing else."""
    text = _undecorated(text)
    if not text or _group_length(text) != len(text):
        return None
    inner = text[1:-1].strip()
    if not any(map(str.isalpha, inner)) or _is_ordinary(text, inner):
        return None
    return inner


def _undecorated(text: str) -> str:
    return _LEADING.sub("", text, count=1).rstrip(_TRAILING)


def _group_length(text: str, openers: str = _OPENERS, closers: str = _CLOSERS) -> int | None:
    """Return the length of the bracket group that the text starts with."""
    depth = 0
    for position, character in enumerate(text):
        depth += (character in openers) - (character in closers)
        if depth <= 0:
            return position + 1 if position else None
    return None


def _is_ordinary(group: str, inner: str) -> bool:
    """Whether the group is a citation, a link, a checkbox or data."""
    if inner in ("x", "X") or any(shape.fullmatch(inner) for shape in (_CITATION, _LINK, _LITERALS)):
        return True
    if group.startswith("[[") or _AUTHOR_AND_YEAR.fullmatch(inner):
        return not has_failure_word(inner)
    try:
        parse_json(group.encode(errors="replace"))
    except ValueError:
        return False
    return True


def is_phrase(text: str) -> bool:
    """Whether a text has two words or more, which one token seldom has."""
    words = [word for word in text.split() if any(map(str.isalpha, word))]
    return len(words) >= 2 or len(_SPACELESS.findall(text)) >= 4
